"""One step during one command: its target, record, lock and result, joined together."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from deployer.checks.base import Check
from deployer.clock import Clock
from deployer.contracts.context import Context, Policy
from deployer.contracts.protocols import Target
from deployer.contracts.store import LocalStore
from deployer.contracts.values import Finding, Observation, Rendered, Version
from deployer.engine.journal import RecordJournal
from deployer.engine.lease import Lease
from deployer.engine.record import RestorePoint, Status
from deployer.engine.request import Request
from deployer.engine.waiting import Waiter
from deployer.errors import DeployerError, Refused
from deployer.plan.load import Plan
from deployer.plan.steps import Step
from deployer.report.events import Reporter
from deployer.report.result import Outcome, StepResult
from deployer.retry import Retry
from deployer.targets.registry import target_type

GUARDS = {
    "other-owner": "takes over a target that another plan owns",
    "newer-change": "acts on top of a change that someone else made",
    "not-owned": "destroys something that this plan did not deploy",
    "start-stopped": "starts an instance that someone may have stopped on purpose",
    "secret-in-arguments": "puts a secret in an argument list, where other users of the machine can read it",
    "lose-data": "recreates an instance although its local data goes with it",
}


class StepRun:
    def __init__(self, plan: Plan, spec: Step, request: Request, clock: Clock, reporter: Reporter) -> None:
        self.name = spec.name
        self.spec = spec
        self.result = StepResult(spec.name, target=spec.kind, file=str(spec.sources.plan_file), line=spec.sources.line)
        self.lease: Lease | None = None
        self.rendered = Rendered({}, "")
        self.version: Version | None = None  # what this command last saw, or made, live
        self.before: Observation | None = None  # of what was live when the command began
        self.changes = False  # the step has something to apply
        self.touched = False
        self.given_up = False  # its failure is certain, and going back was tried
        self.refusal: DeployerError | None = None
        self.retry = Retry(clock, self._before_write)
        self.journal = RecordJournal(self.retry)
        self.waiter = Waiter(spec.name, spec.options.wait, clock, reporter, self.checkpoint)
        self._local = plan.options.state == "local" or request.local_state
        options = spec.options
        policy = Policy(
            wait=options.wait,
            checked=bool(options.checks),
            manual=options.promote == "manual",
            when=options.when,
            force=request.force,
            allow=request.allow | set(options.allow),
            local_state=self._local,
            follows=bool(spec.needs),
        )
        self.context = Context(
            plan.name,
            spec.name,
            spec.sources,
            policy,
            clock,
            self.retry,
            self.journal,
            self.waiter,
            self.checkpoint,
            reporter,
            spec.name,
            self.result.warnings,
        )
        self.target: Target[Any] = target_type(spec.kind)(spec.settings, self.context)

    def locate(self) -> None:
        self.location = self.target.locate()
        self.spec.sources.require_known(f"{self.location.key} {self.location.label}")
        self.store = (not self._local and self.location.store) or LocalStore(self.location.key)
        self.lease = Lease(self.store, self.location.label, self.context.clock)

    def read_record(self) -> None:
        self.journal.open(self.store, self.location.label)

    def advise(self) -> None:
        """A missing file is no refusal, since the deploy itself may make it."""
        for advice in [*self.rendered.advice, *(finding.message for finding in self.spec.findings)]:
            self.context.warn(advice)
        for name in (name for check in self.spec.checks for name in check.files()):
            if not os.access(self.spec.sources.path(name), os.F_OK):
                self.context.warn(f"a check needs {name}, and will fail unless the deploy makes it")

    def checkpoint(self) -> None:
        self.context.clock.check()
        if self.lease:
            self.lease.check()

    def _before_write(self) -> None:
        if self.lease:
            self.lease.confirm()

    def phase(self, name: str, message: str) -> None:
        self.checkpoint()
        self.context.reporter.emit("phase", self.name, message, phase=name)
        if name == "preflight":
            self.enforce(self.spec.findings)

    def enforce(self, findings: Sequence[Finding]) -> None:
        """Refuse with every guard that objects, unless the plan waives it."""
        waivable = {*GUARDS, *self.target.guards}
        objections = []
        for finding in findings:
            if finding.warning:
                self.context.warn(finding.message)
            elif finding.guard in waivable and self.context.allows(finding.guard):
                self.context.warn(f"{finding.guard} is waived: {finding.message}")
            else:
                objections.append(finding)
        if objections:
            lines = [finding.message for finding in objections]
            if guards := dict.fromkeys(f"--allow {f.guard}" for f in objections if f.guard in waivable):
                lines.append(f"To go ahead all the same: {' '.join(guards)}")
            raise Refused(objections[0].guard, "\n".join(lines), retryable=all(f.retryable for f in objections))

    def checks_of(self, point: RestorePoint | int | None) -> list[Check]:
        """The checks that an earlier release passed; none for what was deployed by hand."""
        release = self.journal.record.release(point.release if isinstance(point, RestorePoint) else point)
        return self.spec.checks_from(release.checks, release.variables) if release else []

    def mark(self, status: Status, error: DeployerError | None = None) -> None:
        cause = self.context.reporter.masker.text(error.cause) if error else None
        self.journal.mark(status, error.reason if error else None, cause)

    def blame(self, error: DeployerError) -> None:
        """The first error stays the reason; later ones are added to the cause."""
        result = self.result
        result.reason = result.reason or error.reason
        if error.cause not in (result.cause or ""):
            result.cause = "\n".join(filter(None, (result.cause, error.cause)))
        result.evidence += [found for found in error.evidence if found not in result.evidence]

    def conclude(self, outcome: Outcome, error: DeployerError | None = None) -> None:
        self.result.outcome = outcome
        if error:
            self.blame(error)
        self.context.reporter.emit("step", self.name, str(outcome), outcome=outcome, reason=self.result.reason)

    def is_live(self, version: Version | None, verified: bool) -> None:
        self.version = version
        self.result.live = version.label if version else None
        self.result.verified = verified

    @contextmanager
    def timed(self) -> Iterator[None]:
        started = self.context.clock.monotonic()
        try:
            yield
        finally:
            self.result.seconds = round(self.result.seconds + self.context.clock.monotonic() - started, 2)

    @contextmanager
    def tolerating(self, what: str) -> Iterator[None]:
        """For work whose failure must not change the outcome."""
        try:
            yield
        except Exception as error:
            self.context.warn(f"could not {what}: {error}")
