"""Health by a rule in the plan, which replaces the general one."""

from collections.abc import Sequence

from deployer.contracts.values import State
from deployer.fields import as_text
from deployer.kube.health.custom.signs import observed_generation
from deployer.kube.health.verdicts import LAGGING, Snapshot, Verdict
from deployer.kube.objects.model import Object, Ref, condition, dig, entries, explain
from deployer.kube.settings import HealthRule, Match


def _is_stale(item: Object, report: object) -> bool:
    seen = observed_generation(report)
    return seen is not None and seen < item["metadata"].get("generation", 0)


def rule_for(ref: Ref, rules: Sequence[HealthRule]) -> HealthRule | None:
    if not rules:
        return None
    kinds = (ref.kind.lower(), f"{ref.kind}.{ref.group}".lower())
    return next((rule for rule in rules if rule.kind.lower() in kinds and rule.name in (None, ref.name)), None)


def by_rule(snapshot: Snapshot, rule: HealthRule) -> Verdict:
    item = snapshot.item
    named = [match.condition for match in (rule.ready, rule.failed) if match]
    reports = [item.get("status"), *(c for c in entries(item, "status", "conditions") if c.get("type") in named)]
    if named and any(_is_stale(item, report) for report in reports):
        return LAGGING
    if rule.failed and (found := _test(item, rule.failed))[0]:
        return Verdict(State.FAILED, found[1], "condition")
    if rule.ready is None:
        return Verdict(State.HEALTHY)
    matched, said = _test(item, rule.ready)
    if matched:
        return Verdict(State.HEALTHY, said)
    return Verdict(State.PROGRESSING, f"{said}; waiting for {' or '.join(rule.ready.equals)}")


def _test(item: Object, match: Match) -> tuple[bool, str]:
    """Whether it matches, and what was found."""
    found = condition(item, match.condition) if match.condition else {}
    value = found.get("status") if match.condition else dig(item, *str(match.field).lstrip(".").split("."))
    text = "not set" if value is None else str(as_text(value))
    why = explain(found) or dig(item, "status", "message")
    said = f"{match.condition or match.field} is {text}" + (f" ({why})" if why else "")
    return value is not None and text.lower() in map(str.lower, match.equals), said
