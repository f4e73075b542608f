"""A one-step plan for a target that is named on the command line."""

from pathlib import Path

from deployer.errors import Invalid, Problem
from deployer.messages import suggest
from deployer.plan.load import Plan
from deployer.plan.schema import PlanFile, StepOptions
from deployer.plan.sources import StepSources
from deployer.plan.steps import Step
from deployer.targets.registry import target_names, target_type


def plan_for_name(kind: str, name: str, namespace: str | None) -> Plan:
    if kind not in target_names():
        raise Invalid(Problem(f"unknown target `{kind}`", hint=suggest(kind, target_names())))
    settings = target_type(kind).settings_for_name(name, namespace)
    if settings is None:
        raise Invalid(f"the {kind} target cannot be found by name; give its plan")
    sources = StepSources(Path("-"), {})
    name = name or kind  # `list` names none
    step = Step(name, name, kind, settings, StepOptions(), sources)
    return Plan(name, PlanFile.model_construct(name=name, steps=[]), sources, [step])
