"""`recover`: show what is wrong and what would be done about it, ask, and do it."""

import re
from collections.abc import Sequence
from dataclasses import replace

from deployer.contracts.protocols import Recreates
from deployer.contracts.values import Instance, InstanceState, State
from deployer.engine.advice import remedy
from deployer.engine.inspection import describe_state, state_lines
from deployer.engine.patience import READY
from deployer.engine.preparation import look_before
from deployer.engine.record import Status
from deployer.engine.recreation import MOST_RECREATED, choose, objections, recreate_each
from deployer.engine.session import Session
from deployer.engine.step import StepRun
from deployer.engine.undoing import gather_evidence
from deployer.engine.verification import impatient, verify
from deployer.errors import Failed, Invalid, NeedsAttention, Refused
from deployer.report.result import Outcome
from deployer.retry import PATIENCE_AFTER_CHANGE


def recover(
    session: Session, instances: Sequence[str] = (), dry_run: bool = False, limit: int = MOST_RECREATED
) -> Outcome:
    session.open_recorded()
    left = _show(session)
    chosen = _choose(session, instances)
    if not dry_run and any(map(_in_motion, session.steps)):
        # Our own flags need no consent, and what is under way must end before anything is judged.
        session.lock()
        session.each(_look_again)
        chosen = _choose(session, instances)
    actions = [line for step in session.steps for line in _intent(step, chosen[step.name], limit, session, dry_run)]
    if dry_run:
        return Outcome.WOULD_CHANGE if actions else _conclude(session, left)
    if actions:
        _consent(session, chosen, actions)
        session.lock()
    for step in session.steps:
        if (chosen[step.name] or _may_need_only_time(step)) and not _cure(
            session, step, chosen[step.name], whole=not instances
        ):
            return Outcome.NEEDS_ATTENTION
    return _conclude(session, left)


def _show(session: Session) -> dict[str, list[str]]:
    """Say what is live, before any question. Gives what an interrupted run left in each step."""
    left = {step.name: describe_state(step) for step in session.steps}
    for step in session.steps:
        session.reporter.emit("note", step.name, "\n".join(step.result.findings))
    return left


def _in_motion(step: StepRun) -> bool:
    blameless = step.refusal is not None and step.refusal.reason == "nothing-to-recreate"
    if step.result.details["fences"]:
        return True
    return not step.result.details["lock"] and (blameless or bool(step.lease and step.lease.abandoned()))


def _may_need_only_time(step: StepRun) -> bool:
    """Such as the replacement that an interrupted recovery began."""
    if step.refusal is None or step.refusal.reason == "bad-version":
        return False
    starting = step.before is not None and step.before.state is State.PROGRESSING
    unattended = not (step.journal.unfinished or step.result.details["lock"])
    return step.result.outcome is Outcome.RECOVERED or (starting and unattended)


def _look_again(step: StepRun) -> None:
    step.target.settle()
    look_before(step)
    step.refusal, step.result.earlier_faults = None, []
    if lifted := [f"lifted the {label}" for label in step.result.details["fences"]]:
        step.result.outcome, step.result.findings = Outcome.RECOVERED, lifted
    else:
        step.result.findings = state_lines(step.before)


def _choose(session: Session, names: Sequence[str]) -> dict[str, list[Instance]]:
    chosen: dict[str, list[Instance]] = {step.name: [] for step in session.steps}
    able = [step for step in session.steps if isinstance(step.target, Recreates)]
    for name in names:
        known = [(step, instance) for step in able if step.before for instance in step.before.instances]
        exact = [(step, i) for step, i in known if name in (i.id, i.label, *re.split(r"[\s()]+", i.label))]
        exact = exact or [(step, i) for step, i in known if name and i.id.startswith(name)]
        if len(exact) != 1:
            which = ", ".join(i.label for _, i in exact) or "none; `deployer status` lists them"
            raise Invalid(f"--instance {name} must match one instance, and matches {which}")
        chosen[exact[0][0].name].append(exact[0][1])
    for step in () if names else able:
        if step.before and step.before.state not in READY and not step.target.runs_to_completion:
            try:
                chosen[step.name] = choose(step.before, (), proven=not step.journal.unfinished)
            except Refused as refusal:
                step.refusal = refusal
    return chosen


def _intent(step: StepRun, chosen: Sequence[Instance], limit: int, session: Session, dry_run: bool) -> list[str]:
    """What would be done. Guards that no answer can waive refuse now."""
    actions = [f"lift the {fence.label}" for fence in step.journal.record.fences]
    if chosen and step.before and isinstance(step.target, Recreates):
        findings = objections(step.before, chosen, limit)
        # A person at the terminal can consent to starting a stopped instance; --yes alone does not.
        asking = dry_run or (session.request.ask is not None and not session.request.yes)
        if any(finding.guard == "start-stopped" for finding in findings) and not step.context.allows("start-stopped"):
            session.next = _with_waiver(session, "start-stopped") if dry_run or not asking else None
        step.enforce([f for f in findings if not (asking and f.guard == "start-stopped")])
        for instance in chosen:
            actions += [f"set the {fence.label}" for fence in step.target.fences_for(instance, step.before)]
            remarks = [step.target.data_at_risk(instance)]
            if instance.state is InstanceState.STOPPED:
                remarks.append("it may have been stopped on purpose (guard start-stopped), and will be started")
            actions.append("; ".join(filter(None, [f"recreate {instance.label}", *remarks])))
        actions.append("verify each, and lift any flag that this run set")
    step.result.details["actions"] = actions
    if dry_run and actions:
        step.result.findings += [f"would {action}" for action in actions]
        step.result.outcome = Outcome.WOULD_CHANGE
    return actions


def _with_waiver(session: Session, guard: str) -> str:
    for_real = [word for word in session.request.own_flags if word != "--dry-run"]
    return replace(session.request, own_flags=for_real).repeated("recover", "--allow", guard)


def _consent(session: Session, chosen: dict[str, list[Instance]], actions: Sequence[str]) -> None:
    """A terminal is always asked. Elsewhere only a recovery that can lose data needs --yes."""
    risky = any(
        isinstance(step.target, Recreates)
        and step.target.data_at_risk(instance)
        and not step.context.allows("lose-data")
        for step in session.steps
        for instance in chosen[step.name]
    )
    if risky or session.request.ask:
        session.confirm("\n  ".join(["This will:", *actions]))


def _cure(session: Session, step: StepRun, chosen: Sequence[Instance], whole: bool) -> bool:
    assert step.version
    step.retry.patience = PATIENCE_AFTER_CHANGE
    if step.result.outcome is not Outcome.RECOVERED:
        step.result.findings = []  # they describe the state before the cure
    with step.timed():
        try:
            step.target.settle()
            recreate_each(step, step.version, chosen)
            step.waiter.start_budget()
            if whole:
                verify(step, step.version, [], hold=True, lens=impatient)
            else:
                step.result.verified = step.target.observe(step.version).state in READY
        except Failed as failure:
            gather_evidence(step, failure)
            step.conclude(Outcome.NEEDS_ATTENTION, failure)
            session.next = session.request.command_line(remedy(step, recreating=False))
            return False
    step.before, step.refusal = None, None
    if chosen:
        step.result.outcome = Outcome.RECOVERED
    return True


def _conclude(session: Session, left: dict[str, list[str]]) -> Outcome:
    """Say what recreating could not mend."""
    for step in session.steps:
        last, seen = step.journal.record.last, step.before
        trouble = step.refusal
        if not trouble and last and last.status in (Status.APPLYING, Status.ROLLING_BACK) and left[step.name]:
            trouble = NeedsAttention(
                "unfinished", f"release {last.number} is unfinished: run it again, or roll it back"
            )
        elif not trouble and step.version is None and not step.target.runs_to_completion:
            trouble = NeedsAttention("not-deployed", f"{step.location.label} is not deployed")
        elif not trouble and seen and seen.state not in READY and step.target.observable:
            trouble = NeedsAttention(seen.reason or "unhealthy", seen.summary)
        if trouble:
            step.conclude(Outcome.NEEDS_ATTENTION, trouble)
            session.next = session.request.command_line(remedy(step, recreating=False))
        elif step.result.outcome is Outcome.SKIPPED:
            step.result.outcome, step.result.verified = Outcome.HEALTHY, step.target.observable
        elif seen:
            step.result.verified = step.target.observable
    outcomes = {step.result.outcome for step in session.steps}
    return next((o for o in (Outcome.NEEDS_ATTENTION, Outcome.RECOVERED) if o in outcomes), Outcome.HEALTHY)
