"""What every command shares: load the plan, find and lock its targets, and always let go again."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from deployer.clock import Clock
from deployer.contracts.values import Finding, digest
from deployer.engine.fences import lift_abandoned_fences
from deployer.engine.request import Named, Request
from deployer.engine.schedule import schedule
from deployer.engine.step import GUARDS, StepRun
from deployer.errors import DeployerError, Invalid, Problem, Refused
from deployer.plan.load import Plan, read_plan
from deployer.plan.named import plan_for_name
from deployer.plan.secrets import SecretReader
from deployer.plan.suggest import suggest
from deployer.plan.variables import Inputs
from deployer.report.events import Reporter
from deployer.report.result import Outcome
from deployer.unset import unset_names


class Session:
    def __init__(self, command: str, request: Request, clock: Clock, reporter: Reporter) -> None:
        self.command = command
        self.request = request
        self.clock = clock
        self.reporter = reporter
        self._secrets = SecretReader(reporter.masker, clock)
        self.plan: Plan | None = None
        self.steps: list[StepRun] = []
        self._left_out: list[StepRun] = []
        self.digest = ""
        self.watched: dict[str, str] = {}  # a poller's own digests of the input
        self.release: int | None = None
        self.next: str | None = None
        self.exit_code: int | None = None  # where the outcome's usual code does not apply
        self.locked: list[StepRun] = []

    @property
    def parallel(self) -> int:
        return self.plan.options.parallel if self.plan else 1

    def load(self, *, render: bool, inputs: Inputs | None = None) -> Plan:
        """Read the plan, and with `render` its files too. Raises with every mistake."""
        inputs = replace(inputs or self.request.inputs, lenient=not render)
        source = self.request.plan
        plan = read_plan(source, inputs, self._secrets) if isinstance(source, Path) else _named(source)
        first_time, self.plan = self.plan is None, plan
        for warning in plan.warnings if first_time else ():
            self.reporter.emit("warning", None, warning)
        steps = [StepRun(plan, spec, self.request, self.clock, self.reporter) for spec in plan.steps]
        problems = [*plan.problems, *self._unknown_guards(steps, plan)]
        self.steps = self._chosen(steps, problems)
        self._left_out = [step for step in steps if step not in self.steps]
        if render and plan.sources.complete:
            problems += self._render()
        elif render:  # a stand-in may break a template; such errors would only confuse
            problems += [p for p in self._render() if p.message.endswith(("is not defined", "does not exist"))]
        if problems:
            raise Invalid(*sorted(problems, key=lambda p: (p.file != str(source), p.file or "", p.line or 0)))
        return plan

    def locate(self) -> None:
        self.each(StepRun.locate)
        seen: dict[str, StepRun] = {}
        for step in self.steps:
            if (other := seen.setdefault(step.location.key, step)) is not step:
                message = f"the steps `{other.name}` and `{step.name}` both deploy {step.location.label}"
                raise Invalid(Problem(message, step.result.file, step.result.line))

    def read_records(self) -> None:
        self.each(StepRun.read_record)

    def read_left_out(self) -> list[StepRun]:
        """The steps that `--step` left out, with their records if one attempt gets them."""

        def read(step: StepRun) -> None:
            step.retry.patience = 0
            with suppress(DeployerError):
                step.locate()
                step.read_record()

        schedule(self._left_out, read, self.parallel)
        return self._left_out

    def open_recorded(self, *, render: bool = False) -> None:
        """Find the targets with what variables there are, then load again with the last release's own."""
        plan = self.load(render=False)
        self.locate()
        self.read_records()
        releases = [r for step in self.steps for r in step.journal.record.releases if r.kind == "run"]
        recorded = max(releases, key=lambda release: release.number).variables if releases else {}
        if render or any(plan.sources.variables.get(name) != value for name, value in recorded.items()):
            found = [step.location.key for step in self.steps]
            self.load(render=render, inputs=replace(self.request.inputs, recorded=recorded))
            self.locate()
            if found != [step.location.key for step in self.steps]:
                raise Invalid("the last release's variables name other targets. Give those that `run` was given")
            self.read_records()

    def lock(self) -> None:
        """Take every lock, then read the records and clear up after a run that was killed."""
        if self.locked:
            return
        until = self.clock.monotonic() + self.request.lock_wait

        def acquire(step: StepRun) -> None:
            assert step.lease
            self.locked.append(step)
            step.lease.acquire(self.command, until, step.context.say)

        # One order for everyone, so that two plans with the same targets cannot deadlock.
        for step in sorted(self.steps, key=lambda step: step.location.key):
            self._blaming(acquire)(step)
        self.read_records()
        self.each(self.claim)
        self.each(lift_abandoned_fences)

    def claim(self, step: StepRun) -> None:
        """Refuse a target that another plan owns. The claim is stored with the next write."""
        record = step.journal.record
        if self.plan is None or isinstance(self.request.plan, Named):
            return
        known_name = not unset_names(self.plan.name)
        if record.plan not in (None, self.plan.name):
            step.spec.sources.require_known(self.plan.name)
            message = f"{step.location.label} belongs to the plan `{record.plan}`, not to `{self.plan.name}`"
            step.enforce([Finding("other-owner", message)])
        if known_name:
            record.plan, record.step = self.plan.name, step.name

    def each(self, work: Callable[[StepRun], object], steps: Sequence[StepRun] | None = None) -> None:
        """Do independent work on the steps, several at once."""
        schedule(self.steps if steps is None else steps, self._blaming(work), self.parallel)

    def confirm(self, question: str) -> None:
        if self.request.yes:
            return
        if self.request.ask is None:
            self.next = self.request.repeated(self.command, "--yes")
            raise Refused("needs-consent", f"{question}\nThere is no terminal to ask on; pass --yes")
        if not self.request.ask(self.reporter.masker.text(question)):
            raise Refused("declined", "nothing was changed")

    def _blaming(self, work: Callable[[StepRun], object]) -> Callable[[StepRun], None]:
        def blamed(step: StepRun) -> None:
            try:
                work(step)
            except DeployerError as error:
                if isinstance(error, Refused) and not step.touched:
                    step.conclude(Outcome.REFUSED, error)
                raise

        return blamed

    def _chosen(self, steps: list[StepRun], problems: list[Problem]) -> list[StepRun]:
        names = {name for step in steps for name in (step.name, step.spec.entry)}
        for name in () if problems else self.request.steps:
            if name not in names:
                problems.append(Problem(f"the plan has no step `{name}`", hint=suggest(name, names)))
        wanted = set(self.request.steps) or names
        return [step for step in steps if wanted & {step.name, step.spec.entry}]

    def _unknown_guards(self, steps: Sequence[StepRun], plan: Plan) -> list[Problem]:
        problems = []
        for step in steps:
            known = {*GUARDS, *step.target.guards}
            for guard in sorted(set(step.spec.options.allow) - known):
                line = step.spec.sources.lines.get(guard, step.result.line)
                problems.append(Problem(f"unknown guard `{guard}`", step.result.file, line, suggest(guard, known)))
        known = {*GUARDS, *(guard for step in steps for guard in step.target.guards)}
        for guard in () if plan.problems else sorted(self.request.allow - known):
            problems.append(Problem(f"--allow {guard}: unknown guard", hint=suggest(guard, known)))
        return problems

    def _render(self) -> list[Problem]:
        problems = []
        for step in self.steps:
            try:
                step.rendered = step.target.render()
            except Invalid as error:
                file, line = step.result.file, step.result.line
                problems += [p if p.file else replace(p, file=file, line=line) for p in error.problems]
        if not problems:
            self.digest = digest([(step.name, step.rendered.digest) for step in self.steps])
        return problems


def _named(source: Named) -> Plan:
    return plan_for_name(source.kind, source.name, source.namespace)
