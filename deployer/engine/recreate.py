"""Fence, recreate, unfence: the only copy, for `on_failure: [recreate]` and for `deployer recover`."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from deployer.contracts.protocols import Recreates
from deployer.contracts.values import Finding, Instance, InstanceState, Observation, State, Version
from deployer.engine.fences import fenced
from deployer.engine.guards import enforce
from deployer.engine.step import Step
from deployer.engine.wait_rules import DOWN
from deployer.errors import Refused

MOST_RECREATED = 3


def choose(seen: Observation, suspects: Collection[str], *, proven: bool) -> list[Instance]:
    """The instances that recreating may cure. Raises `Refused` if the fault looks like the version's.

    `proven` says that this version is not new.
    """
    sick = [i for i in seen.instances if i.current and (i.state in DOWN or i.id in suspects)]
    if not sick:
        raise Refused("nothing-to-recreate", f"no instance is to blame: {seen.summary}")
    for instance in sick:
        peers = [i for i in seen.instances if i.current and i.group == instance.group and i is not instance]
        has_healthy_peer = any(i.state is InstanceState.HEALTHY and i not in sick for i in peers)
        local_fault = instance.own_fault or instance.state is InstanceState.STOPPED
        if not (has_healthy_peer or local_fault or (proven and not peers)):
            cause = f"no instance of {instance.group or 'this version'} is healthy, so the version is to blame"
            raise Refused("bad-version", f"{cause}, or something that it needs, rather than {instance.label}")
    return sick


def objections(seen: Observation, chosen: Sequence[Instance], limit: int) -> list[Finding]:
    findings = []
    if len(chosen) > limit:
        message = f"{len(chosen)} instances are sick; at most {limit} are recreated"
        findings.append(Finding("too-many", f"{message}. `deployer recover` takes --instance, or a higher --limit"))
    for instance in chosen:
        findings += _stopped(instance) + _last_healthy(seen, instance)
    return findings


def _since_chosen(seen: Observation, planned: Instance, instance: Instance) -> list[Finding]:
    """Consent covers what was shown, not what someone has done since."""
    newer = [Finding("newer-change", seen.summary)] if seen.state is State.SUPERSEDED else []
    return newer + (_stopped(instance) if instance.state is not planned.state else []) + _last_healthy(seen, instance)


def _stopped(instance: Instance) -> list[Finding]:
    if instance.state is InstanceState.STOPPED:
        return [Finding("start-stopped", f"{instance.label} may have been stopped on purpose")]
    return []


def _last_healthy(seen: Observation, instance: Instance) -> list[Finding]:
    if instance.state is InstanceState.HEALTHY and _healthy(seen, instance.group) == [instance.id]:
        return [Finding("last-healthy", f"{instance.label} is the last healthy instance of {instance.group}")]
    return []


def _healthy(seen: Observation, group: str) -> list[str]:
    return [i.id for i in seen.instances if i.group == group and i.state is InstanceState.HEALTHY]


def recreate_each(step: Step, version: Version, chosen: Sequence[Instance]) -> list[str]:
    """One at a time, each verified before the next is touched. Returns a line for each."""
    target, done = step.target, []
    assert isinstance(target, Recreates)
    for planned in chosen:
        seen = target.observe(version)
        instance = next((i for i in seen.instances if i.id == planned.id), None)
        if instance is None or (instance.state is InstanceState.HEALTHY and planned.state is not instance.state):
            step.context.say(f"{planned.label} no longer needs it")
            continue
        enforce(step, _since_chosen(seen, planned, instance))
        step.phase("recreate", f"recreating {instance.label}")
        step.touch()
        step.waiter.start_budget()
        step.waiter.forgive(seen)
        with fenced(step, target, target.fences_for(instance, seen)):
            target.recreate(instance, version)
            _await_replacement(step, version, instance, seen)
        done.append(f"recreated {instance.label}")
    return done


def _await_replacement(step: Step, version: Version, old: Instance, before: Observation) -> None:
    others = {i.id for i in before.instances} - {old.id}

    def look() -> Observation:
        seen = step.target.observe(version)
        new = [i for i in seen.instances if i.group == old.group and i.id not in others]
        if seen.state is State.SUPERSEDED:
            return seen
        view = replace(seen, instances=new, reason="recreate-failed", progress=tuple(i.state for i in new))
        if new and all(i.state is InstanceState.HEALTHY for i in new):
            return replace(view, state=State.HEALTHY, summary=f"{new[0].label} is healthy")
        if sick := [i for i in new if i.state in DOWN]:
            return replace(view, state=State.BLOCKED, summary=f"{sick[0].label} is {sick[0].state}: {sick[0].detail}")
        if seen.state is State.BLOCKED or (seen.state is State.FAILED and not new):
            return replace(view, state=State.BLOCKED)
        return replace(view, state=State.PROGRESSING, summary=f"waiting for the replacement of {old.label}")

    step.waiter(look, step.target.signals(version))
