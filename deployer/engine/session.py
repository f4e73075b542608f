"""One command's plan and steps, and what it has concluded so far: a signal may ask for the result at any time."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from deployer import parallel
from deployer.clock import Clock
from deployer.engine.conclusion import Conclusion
from deployer.engine.request import Request
from deployer.engine.step import Step, build_step
from deployer.errors import Refused
from deployer.plan.load import Plan
from deployer.plan.secrets import SecretReader
from deployer.plan.steps import Step as StepSpec
from deployer.report.events import Reporter
from deployer.report.result import Outcome, StepResult

T = TypeVar("T")


class Session:
    def __init__(self, command: str, request: Request, clock: Clock, reporter: Reporter) -> None:
        self.command = command
        self.request = request
        self.clock = clock
        self.reporter = reporter
        self.secrets = SecretReader(reporter.masker, clock)
        self.plan: Plan | None = None
        self.steps: Sequence[Step] = ()
        self.locked: list[Step] = []
        self.commit = request.commit
        self._conclusions: dict[str, Conclusion] = defaultdict(Conclusion)
        self._seconds: dict[str, float] = defaultdict(float)

    @property
    def parallel(self) -> int:
        return self.plan.options.parallel if self.plan else 1

    def build(self, plan: Plan, spec: StepSpec, stored_as: str | None = None) -> Step:
        return build_step(plan, spec, self.request, self.clock, self.reporter, stored_as, lambda: self.steps)

    def concluded(self, step: Step) -> Conclusion:
        return self._conclusions[step.name]

    def having(self, *outcomes: Outcome) -> list[Step]:
        return [step for step in self.steps if self.concluded(step).outcome in outcomes]

    def amend(self, step: Step, **fields: Any) -> None:
        self._conclusions[step.name] = replace(self.concluded(step), **fields)

    def conclude(self, step: Step, conclusion: Conclusion, *, announce: bool = True) -> None:
        now = self._conclusions[step.name] = self.concluded(step).then(conclusion)
        if announce:
            self.reporter.emit("step", step.name, str(now.outcome), outcome=now.outcome, reason=now.reason)

    def results(self) -> list[StepResult]:
        return [self.concluded(step).as_result(step, self._seconds[step.name]) for step in self.steps]

    def each(self, work: Callable[[Step], T], steps: Sequence[Step] | None = None) -> dict[str, T]:
        """Do independent work on the steps, several at once. A refusal is put down to its step."""

        def attributed(step: Step) -> tuple[str, T]:
            try:
                return step.name, work(step)
            except Refused as error:
                if not step.touched:
                    self.conclude(step, Conclusion(Outcome.REFUSED, [error], self.concluded(step).live))
                raise

        return dict(parallel.each(attributed, self.steps if steps is None else steps, self.parallel))

    def in_order(
        self,
        work: Callable[[Step], object],
        steps: Sequence[Step],
        *,
        backwards: bool = False,
        stop: Callable[[], bool] = lambda: False,
    ) -> None:
        """Work on each step after those that it needs, or `backwards` before them. `stop` lets nothing more start."""
        needs = _dependants(self.steps) if backwards else {step.name: step.spec.needs for step in steps}

        def may_start(step: Step, running: Collection[Step], unfinished: Collection[Step]) -> bool:
            if needs[step.name] and any(other.name in needs[step.name] for other in unfinished):
                return False
            siblings = sum(other.spec.entry == step.spec.entry for other in running)
            return siblings < (step.spec.options.parallel or self.parallel) and not stop()

        def timed(step: Step) -> None:
            with self.timing(step):
                work(step)

        parallel.each(timed, steps[::-1] if backwards else steps, self.parallel, may_start)

    @contextmanager
    def timing(self, step: Step) -> Iterator[None]:
        started = self.clock.monotonic()
        try:
            yield
        finally:
            self._seconds[step.name] += self.clock.monotonic() - started

    def confirm(self, question: str) -> None:
        if self.request.yes:
            return
        if self.request.ask is None:
            cause = f"{question}\nThere is no terminal to ask on; pass --yes"
            raise Refused("needs-consent", cause, next=self.request.repeated(self.command, "--yes"))
        if not self.request.ask(self.reporter.masker.text(question)):
            raise Refused("declined", "nothing was changed")


def _dependants(steps: Sequence[Step]) -> dict[str, frozenset[str]]:
    """For each step, all that need it, directly or through others."""
    found: dict[str, frozenset[str]] = {step.name: frozenset() for step in steps}
    for step in reversed(steps):
        for name in step.spec.needs & found.keys():
            found[name] |= {step.name, *found[step.name]}
    return found
