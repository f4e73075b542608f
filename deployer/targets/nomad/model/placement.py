"""The scheduler's reasons for not placing a group, in words."""

from collections.abc import Mapping

from deployer.targets.nomad.model.job import Json


def lacks_room(metric: Json) -> bool:
    return bool(metric.get("NodesExhausted") or metric.get("QuotaExhausted"))


def reason_for(failures: Mapping[str, Json]) -> str:
    return "no-room" if any(map(lacks_room, failures.values())) else "no-node"


def explain(failures: Mapping[str, Json]) -> str:
    return "; ".join(f"cannot place group {group}: {_why(metric)}" for group, metric in sorted(failures.items()))


def _why(metric: Json) -> str:
    def each(key: str, form: str) -> list[str]:
        found = (metric.get(key) or {}).items()
        return [form.format(name, "1 node" if count == 1 else f"{count} nodes") for name, count in found]

    reasons = [
        *each("DimensionExhausted", "{} exhausted on {}"),
        *each("ConstraintFiltered", "the constraint `{}` rules out {}"),
        *each("ClassFiltered", "the class {} rules out {}"),
        *(f"quota limit reached for {dimension}" for dimension in metric.get("QuotaExhausted") or []),
    ]
    return ", ".join(reasons) or "no node is ready and eligible in its datacenters and node pool"
