"""Running a step's checks on what was just observed."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from deployer.checks.base import Check, CheckFailed, NotApplicable, Subject
from deployer.contracts.values import Instance, InstanceState, Observation, State, Version
from deployer.engine.step import Step
from deployer.errors import Evidence, Failed
from deployer.retry import backoff

MEASURED = "measured"  # in the memo: what the checks last measured of a release's canaries
_MOST_MEASURED = 10


def run_checks(step: Step, checks: Sequence[Check], version: Version, observation: Observation) -> None:
    """Raises `Failed` at the first check that does not pass."""
    new = [i for i in observation.instances if i.current and i.state is InstanceState.HEALTHY]
    at_canaries = observation.state is State.CANARIES_READY
    subject = Subject(step.context, version, observation.instances, None, step.target)
    measured = []
    for check in checks:
        step.phase("check", f"checking {check.describe()}")
        if not check.on_each_instance:
            if said := _attempt(step, check, subject):
                measured.append(f"{check.describe()}: {said}")
        elif new:
            chosen = [i for i in new if check.group in (None, i.group)]
            # A port that only a group without canaries has is checked after the promotion.
            if not _on_each(step, check, subject, chosen) and not at_canaries:
                among = f"new instance in the group `{check.group}`" if check.group else "new instance"
                raise Failed("check-failed", f"check `{check.describe()}` failed: no {among} has that port")
    if at_canaries and measured and step.journal.entry:
        lines = step.context.reporter.masker.value(measured[:_MOST_MEASURED])
        step.journal.remember(MEASURED, {"release": step.journal.release, "lines": lines})


def _on_each(step: Step, check: Check, subject: Subject, instances: Sequence[Instance]) -> bool:
    """Whether the check applied to any instance."""
    failures: list[Failed] = []
    applied = False
    for instance in instances:
        # After one failure the rest are asked once, only to learn whether they fail too.
        trying = check.model_copy(update={"retry_for": 0}) if failures else check
        try:
            _attempt(step, trying, replace(subject, instance=instance))
        except NotApplicable:
            continue
        except Failed as failure:
            failures.append(failure)
        applied = True
    if failures:
        failures[0].suspects = [suspect for failure in failures for suspect in failure.suspects]
        raise failures[0]
    return applied


def _attempt(step: Step, check: Check, subject: Subject) -> str | None:
    clock = step.context.clock
    end, pauses = clock.monotonic() + check.retry_for, backoff(0.2, 2)
    where = f" on {subject.instance.label}" if subject.instance else ""
    while True:
        step.context.checkpoint()
        try:
            measured = step.context.retry.read(partial(check.attempt, subject))
            break
        except CheckFailed as error:
            if clock.monotonic() >= end:
                evidence = [Evidence("output of the check", error.output)] if error.output.strip() else []
                cause = f"check `{check.describe()}` failed{where}: {error}"
                raise Failed(
                    "check-failed", cause, evidence, [subject.instance.id] if subject.instance else []
                ) from None
        clock.sleep(next(pauses))
    step.context.reporter.emit("check", step.name, f"passed{where}" + (f": {measured}" if measured else ""))
    return measured
