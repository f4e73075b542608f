"""One step during one command: its target, record and lock."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from deployer.checks.base import Check
from deployer.clock import Clock
from deployer.contracts.context import Context, Policy
from deployer.contracts.protocols import Target
from deployer.contracts.store import Location
from deployer.contracts.values import Rendered, digest
from deployer.engine.request import Request
from deployer.engine.wait import Waiter
from deployer.errors import DeployerError
from deployer.plan.load import Plan
from deployer.plan.steps import Step as StepSpec
from deployer.report.events import Reporter
from deployer.retry import PATIENCE_AFTER_CHANGE, Retry
from deployer.state.journal import RecordJournal
from deployer.state.lock import Lock
from deployer.state.record import Record
from deployer.state.release import StepAddress
from deployer.state.transitions import Event
from deployer.targets.registry import target_type

_NOT_RENDERED = Rendered({}, "")
_NOT_LOCATED = Location("", "", None)


@dataclass(frozen=True, eq=False)
class Step:
    spec: StepSpec
    context: Context
    target: Target[Any]
    journal: RecordJournal
    lock: Lock
    waiter: Waiter
    rendered: Rendered = _NOT_RENDERED
    location: Location = _NOT_LOCATED
    _touched: threading.Event = field(default_factory=threading.Event)

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def record(self) -> Record:
        return self.journal.record

    @property
    def touched(self) -> bool:
        """This command may have changed the target, so no error can be called a refusal any more."""
        return self._touched.is_set()

    @property
    def address(self) -> StepAddress:
        return StepAddress(
            step=self.name,
            target=self.spec.kind,
            label=self.location.label,
            key=digest(self.location.key)[:12] if self.location.key else "",
            name=self.location.name,
            namespace=self.location.namespace,
            context=getattr(self.spec.settings, "context", None),
            stored_as=self.context.stored_as if self.target.keyed_by_step else None,
        )

    def touch(self) -> None:
        self._touched.set()
        self.context.retry.patience = PATIENCE_AFTER_CHANGE

    def untouch(self) -> None:
        """The platform refused the change, and made none of it."""
        self._touched.clear()

    def phase(self, name: str, message: str) -> None:
        self.context.checkpoint()
        self.context.reporter.emit("phase", self.name, message, phase=name)

    def mark(self, event: Event, error: DeployerError | None = None) -> None:
        cause = self.context.reporter.masker.text(error.cause) if error else None
        self.journal.mark(event, error.reason if error else None, cause)

    def checks_of(self, number: int | None) -> list[Check]:
        """The checks that an earlier release passed; none for what was deployed by hand."""
        release = self.record.release(number)
        if release is None:
            return []
        if self.context.policy.has_plan:
            return self.spec.checks_from(release.checks, release.variables)
        checks = []
        for written in release.checks:
            with self.context.tolerating("run one of the release's checks with no plan"):
                (check,) = self.spec.checks_from([written], release.variables)
                if check.needs_plan:
                    raise DeployerError("no-plan", f"`{check.describe()}` needs the plan's folder")
                checks.append(check)
        return checks


def dependents(step: Step, steps: Sequence[Step]) -> list[Step]:
    """Those of a plan's steps that need this one, directly or through others."""
    names, found = {step.name}, []
    for other in steps:
        if not names.isdisjoint(other.spec.needs):
            names.add(other.name)
            found.append(other)
    return found


def build_step(
    plan: Plan,
    spec: StepSpec,
    request: Request,
    clock: Clock,
    reporter: Reporter,
    stored_as: str | None = None,
    steps: Callable[[], Sequence[Step]] = tuple,
) -> Step:
    """Does no I/O. `steps` gives all the steps of the command, once they are built."""
    lock = Lock(clock)
    retry = Retry(clock, lock.confirm)
    journal = RecordJournal(retry)

    def checkpoint() -> None:
        clock.check()
        lock.check()

    def others_will_apply(key: str) -> Any:
        return next(filter(None, (other.target.will_apply(key) for other in steps() if other.name != spec.name)), None)

    def previous_release() -> tuple[int, Mapping[str, Any]] | None:
        good = [r for other in steps() if other.target.can_undo for r in other.record.good]
        newest = max((r for r in good if r.number < journal.release), key=lambda r: r.number, default=None)
        return (newest.number, newest.variables) if newest else None

    options = spec.options
    waiter = Waiter(spec.name, options.wait, clock, reporter, checkpoint)
    policy = Policy(
        wait=options.wait,
        checked=bool(options.checks),
        manual=options.promote == "manual",
        when=options.when,
        force=request.force,
        allow=request.allow | set(options.allow),
        local_state=plan.options.state == "local" or request.local_state,
        follows=bool(spec.needs),
        has_plan=request.has_plan,
        recorded_step=request.recorded_step,
        previews=request.previews,
        keep=options.prune.keep if options.prune and "keep" in options.prune.model_fields_set else None,
    )
    context = Context(
        plan=plan.name,
        step=spec.name,
        stored_as=stored_as or spec.name,
        sources=spec.sources,
        policy=policy,
        clock=clock,
        retry=retry,
        journal=journal,
        wait=waiter,
        checkpoint=checkpoint,
        reporter=reporter,
        others_will_apply=others_will_apply,
        previous_release=previous_release,
    )
    return Step(spec, context, target_type(spec.kind)(spec.settings, context), journal, lock, waiter)
