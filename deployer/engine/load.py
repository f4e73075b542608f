"""Reading the plan and rendering its files, with no server."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from deployer.clock import Clock
from deployer.contracts.values import digest
from deployer.engine.guards import GUARDS
from deployer.engine.request import Named, Request
from deployer.engine.session import Session
from deployer.engine.step import Step, build_step
from deployer.errors import Invalid, Problem
from deployer.messages import suggest
from deployer.plan.load import Plan, read_plan
from deployer.plan.named import plan_for_name
from deployer.plan.steps import Step as StepSpec
from deployer.plan.variables import Inputs
from deployer.report.events import Reporter
from deployer.state.release import Checkout


@dataclass(frozen=True)
class Loaded:
    plan: Plan
    inputs: Inputs
    steps: Sequence[Step]
    left_out: Sequence[Step] = ()  # by `--step`
    checkout: Checkout | None = None  # once it is located
    from_record: Mapping[str, Any] = field(default_factory=dict)  # the variables whose values only a release gave

    @property
    def digest(self) -> str:
        return digest([(step.name, step.rendered.digest) for step in self.steps])

    @property
    def digest_before_renames(self) -> str:
        return digest([(step.journal.former_name or step.name, step.rendered.digest) for step in self.steps])

    @property
    def all_steps(self) -> list[Step]:
        """In the plan's order."""
        by_name = {step.name: step for step in (*self.steps, *self.left_out)}
        return [by_name[spec.name] for spec in self.plan.steps]


def load(session: Session, *, render: bool, inputs: Inputs | None = None) -> Loaded:
    """Read the plan, and with `render` its files too. Raises with every mistake."""
    request, source = session.request, session.request.plan
    inputs = replace(inputs or request.inputs, lenient=not render)
    plan = read_plan(source, inputs, session.secrets) if isinstance(source, Path) else plan_for_name(*source)
    for warning in () if session.plan else plan.warnings:
        session.reporter.emit("warning", None, warning)
    session.plan = plan = in_context(plan, request.context)
    every = [session.build(plan, spec) for spec in plan.steps]
    problems = [*plan.problems, *_unknown_guards(every, plan, request.allow)]
    problems += [] if problems else _unknown_steps(every, request.steps)
    wanted = {step.name for step in every if not request.steps or {step.name, step.spec.entry} & {*request.steps}}
    session.steps = steps = [step for step in every if step.name in wanted]
    if render:
        steps, mistakes = _rendered(steps)
        if not plan.sources.complete:  # a stand-in may break a template; such errors would only confuse
            mistakes = [p for p in mistakes if p.message.endswith(("is not defined", "does not exist"))]
        problems += mistakes
    if problems:
        raise Invalid(*sorted(problems, key=lambda p: (p.file != str(source), p.file or "", p.line or 0)))
    session.steps = steps
    return Loaded(plan, inputs, steps, [step for step in every if step.name not in wanted])


def step_for_name(request: Request, clock: Clock) -> Step:
    """A step for a target that the request names. It belongs to no session, and says nothing."""
    assert isinstance(request.plan, Named)
    plan = in_context(plan_for_name(*request.plan), request.context)
    return build_step(plan, plan.steps[0], request, clock, Reporter())


def in_context(plan: Plan, context: str | None) -> Plan:
    """Apply `--context` to each step that has such a key."""
    if context is None or plan.problems:
        return plan

    def moved(spec: StepSpec) -> StepSpec:
        if (own := getattr(spec.settings, "context", context)) not in (None, context):
            message = f"the step `{spec.name}` names the context `{own}`, and --context names `{context}`"
            raise Invalid(Problem(message, str(spec.sources.plan_file), spec.sources.line))
        return spec if own else replace(spec, settings=spec.settings.model_copy(update={"context": context}))

    if not any(hasattr(spec.settings, "context") for spec in plan.steps):
        raise Invalid("--context chooses a cluster, and nothing here is on one")
    return replace(plan, steps=[moved(spec) for spec in plan.steps])


def check_files(step: Step, *, may_be_made: bool) -> None:
    """A check whose script or certificate is missing would undo a good deploy."""
    sources = step.spec.sources
    missing = [name for check in step.spec.checks for name in check.files() if not os.path.exists(sources.path(name))]  # noqa: PTH110 - Path.exists raises on an overlong name
    if missing and not may_be_made:
        file = str(sources.plan_file)
        message = "a check needs {}, which does not exist"
        raise Invalid(*(Problem(message.format(name), file, sources.lines.get(name, sources.line)) for name in missing))
    for name in missing:
        step.context.warn(f"a check needs {name}, which a command must make first")


def advise(loaded: Loaded) -> None:
    """Say what rendering noticed. Only a step that runs on this machine can yet make a missing file."""
    local = {step.name for step in loaded.steps if not step.target.observable}
    for step in loaded.steps:
        for advice in step.rendered.advice:
            step.context.warn(advice)
        check_files(step, may_be_made=not local.isdisjoint({step.name, *step.spec.needs}))


def _rendered(steps: Sequence[Step]) -> tuple[list[Step], list[Problem]]:
    done, problems = [], []
    for step in steps:
        try:
            done.append(replace(step, rendered=step.target.render()))
        except Invalid as error:
            file, line = str(step.spec.sources.plan_file), step.spec.sources.line
            problems += [p if p.file else replace(p, file=file, line=line) for p in error.problems]
    return done, problems


def _unknown_steps(steps: Sequence[Step], asked: Sequence[str]) -> list[Problem]:
    names = {name for step in steps for name in (step.name, step.spec.entry)}
    return [Problem(f"the plan has no step `{n}`", hint=suggest(n, names)) for n in asked if n not in names]


def _unknown_guards(steps: Sequence[Step], plan: Plan, allowed: frozenset[str]) -> list[Problem]:
    problems = []
    for step in steps:
        known, sources = {*GUARDS, *step.target.guards}, step.spec.sources
        for guard in sorted(set(step.spec.options.allow) - known):
            line = sources.lines.get(guard, sources.line)
            problems.append(Problem(f"unknown guard `{guard}`", str(sources.plan_file), line, suggest(guard, known)))
    known = {*GUARDS, *(guard for step in steps for guard in step.target.guards)}
    for guard in () if plan.problems else sorted(allowed - known):
        problems.append(Problem(f"--allow {guard}: unknown guard", hint=suggest(guard, known)))
    return problems
