"""`recover`: show what is wrong and what would be done about it, ask, and do it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from deployer.contracts.protocols import Recreates
from deployer.contracts.values import Instance, InstanceState, State
from deployer.engine.conclusion import Conclusion, Ending
from deployer.engine.guards import enforce
from deployer.engine.live import Live, look, version_of
from deployer.engine.locate import open_recorded
from deployer.engine.locking import lock
from deployer.engine.recreate import MOST_RECREATED, choose, objections, recreate_each
from deployer.engine.session import Session
from deployer.engine.state_report import StepState, instance_lines, release_line, remedy, state_of
from deployer.engine.step import Step
from deployer.engine.undo import gather_evidence
from deployer.engine.verify import fail_fast, verify
from deployer.engine.wait_rules import READY
from deployer.errors import DeployerError, Failed, Invalid, NeedsAttention, Refused
from deployer.report.result import Outcome
from deployer.state.transitions import Status


@dataclass(frozen=True)
class Diagnosis:
    live: Live | None
    chosen: Sequence[Instance] = ()
    objection: Refused | None = None  # why no instance was chosen, although it is not well


def recover(
    session: Session, instances: Sequence[str] = (), dry_run: bool = False, limit: int = MOST_RECREATED
) -> Ending:
    steps = open_recorded(session).steps
    states = session.each(state_of)
    for step in steps:
        _show(session, step, states[step.name])
    found = _diagnose(steps, {name: state.live for name, state in states.items()}, instances)
    if not dry_run and any(_is_under_way(step, states[step.name], found[step.name]) for step in steps):
        # Our own flags need no consent, and what is under way must end before anything is judged.
        lock(session)
        found = _diagnose(steps, session.each(lambda step: _look_again(session, step, states[step.name])), instances)
    actions = [line for step in steps for line in _planned_actions(session, step, found[step.name], limit, dry_run)]
    if dry_run and actions:
        stopped = any(_starts_stopped(step, found[step.name]) for step in steps)
        return Ending(Outcome.WOULD_CHANGE, next=_with_waiver(session) if stopped else None)
    if actions:
        if session.request.ask or any(_risks_data(step, found[step.name]) for step in steps):
            session.confirm("\n  ".join(["This will:", *actions]))
        lock(session)
    repaired = set()
    for step in () if dry_run else steps:
        diagnosis = found[step.name]
        if diagnosis.live and (diagnosis.chosen or _may_need_only_time(step, states[step.name], diagnosis)):
            with session.timing(step):
                if not _repair(session, step, diagnosis.live, diagnosis.chosen, whole=not instances):
                    return _needs_attention(session, step, diagnosis)
            repaired.add(step.name)
    for step in steps:
        _conclude(session, step, states[step.name], None if step.name in repaired else found[step.name])
    if stuck := session.having(Outcome.NEEDS_ATTENTION):
        return _needs_attention(session, stuck[-1], found[stuck[-1].name])
    return Ending(Outcome.RECOVERED if session.having(Outcome.RECOVERED) else Outcome.HEALTHY)


def _show(session: Session, step: Step, state: StepState) -> None:
    """Say what is live, before any question."""
    lines = [release_line(step.record.last), *state.lines] if step.record.last else state.lines
    session.amend(step, live=version_of(state.live), findings=lines, details=state.details)
    session.reporter.emit("note", step.name, "\n".join(lines))


def _diagnose(steps: Sequence[Step], live: Mapping[str, Live | None], names: Sequence[str]) -> dict[str, Diagnosis]:
    found = {step.name: Diagnosis(live[step.name]) for step in steps}
    able = [(step, now.seen) for step in steps if isinstance(step.target, Recreates) and (now := live[step.name])]
    known = [(step, instance) for step, seen in able for instance in seen.instances]
    for name in names:
        exact = [(step, i) for step, i in known if name in (i.id, i.label, *re.split(r"[\s()]+", i.label))]
        exact = exact or [(step, i) for step, i in known if name and i.id.startswith(name)]
        if len(exact) != 1:
            which = ", ".join(i.label for _, i in exact) or "none; `deployer status` lists them"
            raise Invalid(f"--instance {name} must match one instance, and matches {which}")
        step, instance = exact[0]
        found[step.name] = replace(found[step.name], chosen=[*found[step.name].chosen, instance])
    for step, seen in () if names else able:
        if seen.state not in READY and not step.target.runs_to_completion:
            try:
                found[step.name] = Diagnosis(live[step.name], choose(seen, (), proven=not step.journal.unfinished))
            except Refused as objection:
                found[step.name] = Diagnosis(live[step.name], objection=objection)
    return found


def _is_under_way(step: Step, state: StepState, diagnosis: Diagnosis) -> bool:
    blameless = diagnosis.objection is not None and diagnosis.objection.reason == "nothing-to-recreate"
    return bool(state.fences) or (not state.holder and (blameless or step.lock.abandoned()))


def _may_need_only_time(step: Step, state: StepState, diagnosis: Diagnosis) -> bool:
    """Such as the replacement that an interrupted recovery began."""
    if diagnosis.objection is None or diagnosis.objection.reason == "bad-version":
        return False
    starting = diagnosis.live is not None and diagnosis.live.seen.state is State.PROGRESSING
    return bool(state.fences) or (starting and not (step.journal.unfinished or state.holder))


def _look_again(session: Session, step: Step, state: StepState) -> Live | None:
    step.target.settle()
    live = look(step)
    session.amend(step, live=version_of(live), findings=instance_lines(live.seen if live else None))
    if state.fences:
        session.amend(step, outcome=Outcome.RECOVERED, findings=[f"lifted the {label}" for label in state.fences])
    return live


def _planned_actions(session: Session, step: Step, diagnosis: Diagnosis, limit: int, dry_run: bool) -> list[str]:
    """What would be done. Guards that no answer can waive refuse now."""
    actions = [f"lift the {fence.label}" for fence in step.record.fences]
    if diagnosis.chosen and diagnosis.live and isinstance(step.target, Recreates):
        seen = diagnosis.live.seen
        # A person at the terminal can consent to starting a stopped instance; --yes alone does not.
        asking = dry_run or (session.request.ask is not None and not session.request.yes)
        try:
            findings = objections(seen, diagnosis.chosen, limit)
            enforce(step, [f for f in findings if not (asking and f.guard == "start-stopped")])
        except Refused as refusal:
            refusal.next = _with_waiver(session) if _starts_stopped(step, diagnosis) else None
            raise
        for instance in diagnosis.chosen:
            actions += [f"set the {fence.label}" for fence in step.target.fences_for(instance, seen)]
            remarks = [step.target.data_at_risk(instance)]
            if instance.state is InstanceState.STOPPED:
                remarks.append("it may have been stopped on purpose (guard start-stopped), and will be started")
            actions.append("; ".join(filter(None, [f"recreate {instance.label}", *remarks])))
        actions.append("verify each, and lift any flag that this run set")
    told = session.concluded(step)
    session.amend(step, details={**told.details, "actions": actions})
    if dry_run and actions:
        session.amend(step, outcome=Outcome.WOULD_CHANGE, findings=[*told.findings, *(f"would {a}" for a in actions)])
    return actions


def _starts_stopped(step: Step, diagnosis: Diagnosis) -> bool:
    stopped = any(instance.state is InstanceState.STOPPED for instance in diagnosis.chosen)
    return stopped and not step.context.allows("start-stopped")


def _with_waiver(session: Session) -> str:
    return session.request.for_real("recover", "--allow", "start-stopped")


def _risks_data(step: Step, diagnosis: Diagnosis) -> bool:
    """A terminal is always asked. Elsewhere only a recovery that can lose data needs --yes."""
    target = step.target
    at_risk = isinstance(target, Recreates) and any(map(target.data_at_risk, diagnosis.chosen))
    return at_risk and not step.context.allows("lose-data")


def _repair(session: Session, step: Step, live: Live, chosen: Sequence[Instance], whole: bool) -> bool:
    lifted = session.concluded(step).outcome is Outcome.RECOVERED
    if not lifted:
        session.amend(step, findings=[])  # they describe the state before the cure
    try:
        step.target.settle()
        recreated = recreate_each(step, live.version, chosen)
        session.amend(step, findings=[*session.concluded(step).findings, *recreated])
        step.waiter.start_budget()
        if whole:
            verified = verify(step, live.version, [], hold=True, adjust=fail_fast).proven
        else:
            verified = step.target.observe(live.version).state in READY
    except Failed as failure:
        gather_evidence(step, live.version, failure)
        session.conclude(step, Conclusion(Outcome.NEEDS_ATTENTION, [failure], live.version))
        return False
    session.amend(step, outcome=Outcome.RECOVERED if chosen or lifted else Outcome.HEALTHY, verified=verified)
    return True


def _conclude(session: Session, step: Step, state: StepState, unrepaired: Diagnosis | None) -> None:
    """Say what recreating could not mend."""
    told = session.concluded(step)
    if trouble := _trouble(step, state, unrepaired):
        session.conclude(step, Conclusion(Outcome.NEEDS_ATTENTION, [trouble], told.live))
    elif unrepaired:
        outcome = Outcome.HEALTHY if told.outcome is Outcome.SKIPPED else told.outcome
        session.amend(step, outcome=outcome, verified=step.target.observable)


def _trouble(step: Step, state: StepState, unrepaired: Diagnosis | None) -> DeployerError | None:
    last, live = step.record.last, unrepaired.live if unrepaired else None
    if unrepaired and unrepaired.objection:
        return unrepaired.objection
    if last and last.status in (Status.APPLYING, Status.ROLLING_BACK) and state.left:
        return NeedsAttention("unfinished", f"release {last.number} is unfinished: run it again, or roll it back")
    if unrepaired and live is None and not step.target.runs_to_completion:
        return NeedsAttention("not-deployed", f"{step.location.label} is not deployed")
    if live and live.seen.state not in READY and step.target.observable:
        return NeedsAttention(live.seen.reason or "unhealthy", live.seen.summary)
    return None


def _needs_attention(session: Session, step: Step, diagnosis: Diagnosis) -> Ending:
    command = remedy(step, diagnosis.live, recreating=False)
    return Ending(Outcome.NEEDS_ATTENTION, next=command and session.request.command_line(command))
