"""One step of a run: apply, verify, and on failure explain and recover."""

from deployer.contracts.protocols import Recreates
from deployer.contracts.values import Finding, Version
from deployer.engine.preparation import open_release, prepare
from deployer.engine.record import GOOD, UNSETTLED, Status
from deployer.engine.recreation import MOST_RECREATED, choose, objections, recreate_each
from deployer.engine.session import Session
from deployer.engine.step import StepRun
from deployer.engine.undoing import gather_evidence, needs_attention, undo
from deployer.engine.verification import bake, impatient, verify
from deployer.errors import DeployerError, Failed, Invalid, Refused, Unreachable, expected
from deployer.report.result import Outcome
from deployer.retry import PATIENCE_AFTER_CHANGE

_SHOWN_DIFF_LINES = 200


def deploy(session: Session, step: StepRun, *, approved: bool, stale: bool) -> None:
    """Concludes the step. `approved` promotes its canaries; `stale` means that its preflight is old."""
    with step.timed():
        try:
            if stale:
                _look_again(step)
            step.waiter.start_budget()
            try:
                _go_forward(session, step, approved)
            except Failed as failure:
                _recover(session, step, failure, approved)
        except Exception as raised:
            error = expected(raised)
            if isinstance(error, Refused | Invalid) and not step.touched:
                step.refusal = error
                step.conclude(Outcome.REFUSED, error)
            else:
                needs_attention(step, error)


def _look_again(step: StepRun) -> None:
    before, entry = step.version, step.journal.entry
    prepare(step)
    if not entry and before and step.version and before.id != step.version.id:
        message = f"someone deployed {step.version.label} while the earlier steps ran"
        step.enforce([Finding("newer-change", message)])


def _go_forward(session: Session, step: StepRun, approved: bool) -> None:
    entry = step.journal.entry
    hold = step.spec.options.promote == "manual" and not approved
    if entry and entry.status is Status.AWAITING_PROMOTION and entry.version:
        version = entry.version  # applying again could deploy over someone else's newer change
        step.touched = approved
        if approved:
            step.mark(Status.APPLYING)
    elif step.changes:
        version = _apply(session, step)
    elif _confirm(step):
        return
    else:  # someone else began this very rollout; promoting its canaries makes it this run's
        version = _apply(session, step)
    if not _verified(step, version, hold):
        step.mark(Status.AWAITING_PROMOTION)
        step.conclude(Outcome.AWAITING_PROMOTION)
        return
    assert step.version
    if step.spec.bake:
        bake(step, step.version, step.spec.bake)
    step.journal.note(step.version)
    step.mark(Status.HEALTHY)
    with step.tolerating("finish the release"):
        step.target.commit(step.version)
    step.conclude(Outcome.DEPLOYED)


def _apply(session: Session, step: StepRun) -> Version:
    if lines := step.result.diff:
        more = [f"and {len(lines) - _SHOWN_DIFF_LINES} more lines"] * (len(lines) > _SHOWN_DIFF_LINES)
        step.context.reporter.emit("diff", step.name, "\n".join([*lines[:_SHOWN_DIFF_LINES], *more]))
    step.phase("apply", f"applying release {step.journal.release}")
    resumed = step.journal.entry is not None
    step.journal.begin(open_release(session, step))
    session.release = step.journal.release
    step.touched, step.retry.patience = True, PATIENCE_AFTER_CHANGE
    try:
        version = step.target.apply()
    except Unreachable:
        raise
    except (Refused, Invalid) as error:
        if step.journal.noted is not None:
            step.is_live(step.journal.noted, verified=False)
            raise Failed(error.reason, error.cause) from error
        if not resumed:
            step.mark(Status.REFUSED, error)
        step.touched, step.journal.entry = False, None
        raise
    except Failed:
        step.is_live(step.journal.noted, verified=False)
        raise
    step.journal.note(version)
    return version


def _verified(step: StepRun, version: Version, hold: bool) -> bool:
    try:
        return verify(step, version, step.spec.checks, hold=hold)
    except Refused as error:
        if isinstance(error, Unreachable) or not step.touched:
            raise
        raise Failed(error.reason, error.cause) from error


def _confirm(step: StepRun) -> bool:
    """Nothing to apply, or a killed run finished this step: see that it is healthy. False at waiting canaries."""
    entry, last = step.journal.entry, step.journal.record.last
    if step.target.runs_to_completion:
        step.is_live(step.journal.last_good, verified=step.target.observable)
        if step.spec.checks and not step.target.observable and step.version:
            verify(step, step.version, step.spec.checks)
        step.context.say("already done with this input")
    else:
        if step.version is None:
            raise Failed("missing", f"{step.location.label} has gone")
        if entry and entry.version and entry.version.id != step.version.id:
            step.enforce([Finding("newer-change", f"someone has since deployed {step.version.label}")])
        if not verify(step, step.version, step.spec.checks, hold=True, lens=impatient):
            return False
    if entry is None and last and last.status in UNSETTLED:  # it needed attention, and has had it
        with step.journal.changing():
            healed = last.version and step.version and last.version.id == step.version.id
            last.status = Status.DEPLOYED if healed else Status.SUPERSEDED
    if entry and entry.status in GOOD and step.version:
        with step.tolerating("finish the release"):
            step.target.commit(step.version)
    step.conclude(Outcome.DEPLOYED if entry or step.touched else Outcome.UNCHANGED)
    return True


def _recover(session: Session, step: StepRun, failure: Failed, approved: bool) -> None:
    remedies = step.spec.options.on_failure
    gather_evidence(step, failure)
    if "recreate" in remedies and isinstance(step.target, Recreates) and step.version:
        try:
            _recreate(step, step.target, step.version, failure)
            if not step.changes:  # an instance rebuilt from its own old spec may need the deploy that skipped it
                prepare(step)
            step.waiter.start_budget()
            _go_forward(session, step, approved)
        except Unreachable:
            raise
        except (Failed, Refused) as error:
            step.context.warn(f"recreating did not cure it: {error.cause}")
        else:
            step.context.warn(f"recreating cured this: {failure.cause}")
            return
    _give_up(step, failure)


def _recreate(step: StepRun, target: Recreates, version: Version, failure: Failed) -> None:
    seen = step.target.observe(version)
    chosen = choose(seen, failure.suspects, proven=step.journal.entry is None)
    risks = [Finding("lose-data", risk) for instance in chosen if (risk := target.data_at_risk(instance))]
    step.enforce([*objections(seen, chosen, MOST_RECREATED), *risks])
    recreate_each(step, version, chosen)


def _give_up(step: StepRun, failure: DeployerError) -> None:
    # A run never rolls back a step that its release did not change.
    if step.journal.entry and "rollback" in step.spec.options.on_failure:
        undo(step, failure)
    else:
        needs_attention(step, failure)
