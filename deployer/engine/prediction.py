"""Refusing what is sure to fail, and waiting for what may still arrive, before anything is changed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from deployer.clock import describe
from deployer.contracts.protocols import Target
from deployer.contracts.values import WOULD_FAIL, Finding
from deployer.engine.guards import enforce
from deployer.engine.session import Session
from deployer.engine.step import Step, dependents
from deployer.report.result import Outcome
from deployer.retry import backoff


def await_needs(session: Session, steps: Sequence[Step], changing: Sequence[Step]) -> bool:
    """Returns once nothing is known to keep these steps from working, and says whether it had to wait.

    `changing` are all the steps of the plan that have something to apply. Raises `Refused`.
    """
    clock, started = session.clock, session.clock.monotonic()
    pauses, said = backoff(0.2, 2), set[tuple[str, str]]()

    def is_waiting(step: Step) -> bool:
        step.context.checkpoint()
        findings, patience = _predict(session, step, changing), step.spec.options.wait.blocked_for
        if findings and any(other.touched for other in session.steps):
            # What an earlier step has set going may show only a little later, as a new node or a device does.
            findings = [replace(finding, pending=True) for finding in findings]
        objections = [finding for finding in findings if not finding.warning]
        if objections and all(finding.pending for finding in objections):
            if clock.monotonic() - started < patience:
                for finding in objections:
                    if (step.name, finding.message) not in said:
                        said.add((step.name, finding.message))
                        step.phase("preflight", f"waiting up to {describe(patience)}: {finding.message}")
                return True
            waited = f" (waited {describe(patience)})" if patience else ""
            findings = [replace(f, message=f.message + waited) if f.pending else f for f in findings]
        enforce(step, findings)
        return False

    # In rounds, so that one step's wait does not put off another's refusal.
    while steps := [step for step, waits in zip(steps, session.each(is_waiting, steps).values(), strict=True) if waits]:
        soonest = min(step.spec.options.wait.blocked_for for step in steps)
        clock.sleep(max(0, min(next(pauses), started + soonest - clock.monotonic())))
    return bool(said)


def preview_needs(session: Session, changing: Sequence[Step]) -> None:
    """For `diff`, which does not wait: what may arrive before the run is only a warning."""

    def preview(step: Step) -> None:
        findings = _predict(session, step, changing)
        for finding in findings:
            if finding.pending:
                step.context.warn(f"a run would wait, and then refuse: {finding.message}")
        enforce(step, [finding for finding in findings if not finding.pending])

    session.each(preview, changing)


def _predict(session: Session, step: Step, changing: Sequence[Step]) -> list[Finding]:
    """A release that has begun to change the step must be seen through, to success or to a rollback."""
    if step.journal.entry or step.context.allows(WOULD_FAIL):
        return []

    def others() -> Iterator[Target[Any]]:
        later = {step.name, *(other.name for other in dependents(step, session.steps))}
        for other in changing:
            if other.name not in later and session.concluded(other).outcome is Outcome.SKIPPED:
                yield other.target

    return [replace(f, retryable=f.retryable or f.pending) for f in step.target.predict(others())]
