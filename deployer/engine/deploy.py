"""One step of a run: apply, verify, and on failure explain and recover."""

from collections.abc import Callable
from dataclasses import replace

from deployer.contracts.protocols import Recreates
from deployer.contracts.values import Finding, Version
from deployer.engine.conclusion import Conclusion
from deployer.engine.guards import enforce
from deployer.engine.live import look, still_unproven, version_of
from deployer.engine.load import check_files
from deployer.engine.prepare import Prepared, prepare, restore_point
from deployer.engine.recreate import MOST_RECREATED, choose, objections, recreate_each
from deployer.engine.releases import NewRelease
from deployer.engine.replay import Replay
from deployer.engine.step import Step
from deployer.engine.undo import gather_evidence, needs_attention, undo_own_change
from deployer.engine.verify import Verified, bake, fail_fast, verify
from deployer.errors import Failed, Invalid, Refused, Unreachable, expected
from deployer.report.result import Outcome
from deployer.state.transitions import GOOD, UNSETTLED, Event, Status

_SHOWN_DIFF_LINES = 200
_REMEMBERED_INPUTS = 500


def deploy(
    step: Step,
    prepared: Prepared,
    release: NewRelease,
    replay: Replay,
    await_needs: Callable[[], bool],
    *,
    approved: bool,
    stale: bool,
) -> Conclusion:
    """`approved` promotes its canaries. `stale` means that other steps, or a wait, came after its preflight."""
    try:
        while stale:
            prepared = _prepare_again(step, prepared)
            stale = prepared.changes and await_needs()
        try:
            conclusion = _go_forward(step, prepared, release, approved)
        except Failed as failure:
            conclusion = _recover(step, prepared, release, replay, approved, failure)
    except Exception as raised:
        error = expected(raised)
        if isinstance(error, Refused | Invalid) and not step.touched:
            conclusion = Conclusion(Outcome.REFUSED, [error], version_of(prepared.live))
        else:
            conclusion = needs_attention(step, [error], _attempted(step, prepared))
    return replace(conclusion, diff=prepared.diff)


def _prepare_again(step: Step, earlier: Prepared) -> Prepared:
    step.phase("preflight", f"looking at {step.location.label}")
    check_files(step, may_be_made=not step.target.observable)
    now = prepare(step, look(step))
    if not step.journal.entry and earlier.live and now.live and earlier.live.version.id != now.live.version.id:
        message = f"someone deployed {now.live.version.label} while this step waited for its turn"
        enforce(step, [Finding("newer-change", message)])
    return now


def _attempted(step: Step, prepared: Prepared) -> Version | None:
    return step.journal.noted if step.journal.entry else version_of(prepared.live)


def _go_forward(step: Step, prepared: Prepared, release: NewRelease, approved: bool) -> Conclusion:
    entry = step.journal.entry
    step.waiter.start_budget()
    if entry and entry.status is Status.AWAITING_PROMOTION and entry.version:
        version = entry.version  # applying again could deploy over someone else's newer change
        if approved:
            step.mark(Event.RESUME)
            step.touch()
    elif not prepared.changes and (confirmed := _confirm(step, prepared)):
        return confirmed
    else:  # with no changes, someone else began this very rollout; promoting its canaries makes it this run's
        version = _apply(step, prepared, release)
    verified = _verify(step, version, hold=step.spec.options.promote == "manual" and not approved)
    if verified.awaits_promotion:
        _store(step, verified, Event.PAUSE)
        return verified.concluded(Outcome.AWAITING_PROMOTION)
    if step.spec.bake:
        verified = bake(step, verified.version, step.spec.bake)
    _store(step, verified, Event.VERIFY)
    with step.context.tolerating("finish the release"):
        step.target.commit(verified.version)
    return verified.concluded(Outcome.DEPLOYED)


def _apply(step: Step, prepared: Prepared, release: NewRelease) -> Version:
    if lines := list(prepared.diff):
        if len(lines) > _SHOWN_DIFF_LINES:
            lines[_SHOWN_DIFF_LINES:] = [f"and {len(lines) - _SHOWN_DIFF_LINES} more lines"]
        step.context.reporter.emit("diff", step.name, "\n".join(lines))
    step.phase("apply", f"applying release {step.journal.release}")
    resumed = step.journal.entry
    step.journal.begin(resumed or release.entry_for(step, restore_point(step, prepared.live)))
    step.touch()
    try:
        version = step.target.apply()
    except Unreachable:
        raise
    except (Refused, Invalid) as error:
        if step.journal.noted is not None:
            raise Failed(error.reason, error.cause) from error
        if not resumed:
            step.mark(Event.REJECT, error)
        step.journal.entry = None
        step.untouch()
        raise
    step.journal.note(version)
    return version


def _verify(step: Step, version: Version, hold: bool) -> Verified:
    try:
        return verify(step, version, step.spec.checks, hold=hold)
    except Refused as error:
        if isinstance(error, Unreachable) or not step.touched:
            raise
        raise Failed(error.reason, error.cause) from error


def _store(step: Step, verified: Verified, event: Event) -> None:
    entry, record = step.journal.entry, step.record
    assert entry
    entry.version, entry.images = verified.version, step.context.reporter.masker.value(verified.images)
    entry.unproven = step.context.reporter.masker.value(verified.unproven)
    if step.target.runs_to_completion and step.target.observable:
        earlier = [digest for digest in record.done if digest != entry.digest]
        record.done = [*earlier, entry.digest][-_REMEMBERED_INPUTS:]
    step.mark(event)


def _confirm(step: Step, prepared: Prepared) -> Conclusion | None:
    """Nothing to apply, or a killed run finished this step: see that it is healthy. None at waiting canaries."""
    entry, last, target = step.journal.entry, step.record.last, step.target
    outcome = Outcome.DEPLOYED if entry or step.touched else Outcome.UNCHANGED
    if target.runs_to_completion:
        conclusion = Conclusion(outcome, live=step.journal.last_good, verified=target.observable)
        if step.spec.checks and not target.observable and conclusion.live:
            conclusion = verify(step, conclusion.live, step.spec.checks).concluded(outcome)
        step.context.say("already done with this input")
        if last and last.status is Status.FAILED:
            with step.journal.changing():
                last.passed_over = True
    else:
        if prepared.live is None:
            raise Failed("missing", f"{step.location.label} has gone")
        version = prepared.live.version
        if entry and entry.version and entry.version.id != version.id:
            enforce(step, [Finding("newer-change", f"someone has since deployed {version.label}")])
        verified = verify(step, version, step.spec.checks, hold=True, adjust=fail_fast)
        if verified.awaits_promotion:
            return None
        conclusion = verified.concluded(Outcome.DEPLOYED if step.touched else outcome)
        conclusion = still_unproven(step, conclusion)
    if entry is None and last and last.status in UNSETTLED:  # it needed attention, and has had it
        step.journal.settle(conclusion.live)
    if entry and entry.status in GOOD and conclusion.live:
        with step.context.tolerating("finish the release"):
            target.commit(conclusion.live)
    elif conclusion.outcome is Outcome.UNCHANGED:
        with step.context.tolerating("write the record"):
            target.after_unchanged()
    return conclusion


def _recover(
    step: Step, prepared: Prepared, release: NewRelease, replay: Replay, approved: bool, failure: Failed
) -> Conclusion:
    remedies, version = step.spec.options.on_failure, _attempted(step, prepared)
    gather_evidence(step, version, failure)
    if "recreate" in remedies and isinstance(step.target, Recreates) and version:
        try:
            recreated = _recreate(step, step.target, version, failure)
            if not prepared.changes:  # an instance rebuilt from its own old spec may need the deploy that skipped it
                prepared = prepare(step, look(step))
            cured = _go_forward(step, prepared, release, approved)
        except Unreachable:
            raise
        except (Failed, Refused) as error:
            step.context.warn(f"recreating did not cure it: {error.cause}")
        else:
            step.context.warn(f"recreating cured this: {failure.cause}")
            return replace(cured, findings=recreated)
    if step.journal.entry and version:
        with step.context.tolerating("run what follows a failure"):
            step.target.after_failure(version)
    # A run never rolls back a step that its release did not change.
    if step.journal.entry and "rollback" in remedies:
        return undo_own_change(step, failure, replay)
    return needs_attention(step, [failure], _attempted(step, prepared))


def _recreate(step: Step, target: Recreates, version: Version, failure: Failed) -> list[str]:
    seen = step.target.observe(version)
    chosen = choose(seen, failure.suspects, proven=step.journal.entry is None)
    risks = [Finding("lose-data", risk) for instance in chosen if (risk := target.data_at_risk(instance))]
    enforce(step, [*objections(seen, chosen, MOST_RECREATED), *risks])
    return recreate_each(step, version, chosen)
