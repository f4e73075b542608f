"""Label selectors, as Kubernetes reads them."""

from collections.abc import Mapping

from deployer.kube.objects.model import Object, dig, entries

Labels = Mapping[str, str]

_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")


def selects(selector: Labels, labels: Labels) -> bool:
    """For a plain selector, such as a Service's. An empty one selects nothing."""
    return bool(selector) and selector.items() <= labels.items()


def matches(selector: Object | None, labels: Labels) -> bool:
    """For one with `matchLabels` and `matchExpressions`. An empty one matches every pod, and a missing one none."""
    if selector is None:
        return False
    plain = dig(selector, "matchLabels", default={}).items() <= labels.items()
    return plain and all(holds(expression, labels) for expression in entries(selector, "matchExpressions"))


def holds(expression: Object, labels: Labels) -> bool:
    """One with an unknown operator does, since only the server can judge it."""
    operator, value, values = expression.get("operator"), labels.get(str(expression.get("key"))), values_of(expression)
    if operator in ("Gt", "Lt"):
        try:
            difference = int(value or "") - int("".join(values))
        except ValueError:
            return False
        return difference > 0 if operator == "Gt" else difference < 0
    found = value in values if operator in ("In", "NotIn") else value is not None
    return operator not in _OPERATORS or found == (operator in ("In", "Exists"))


def values_of(expression: Object) -> list[str]:
    values = expression.get("values")
    return list(map(str, values)) if isinstance(values, list) else []


def selector_text(selector: Object) -> str:
    """A workload's selector as a query that finds at least its pods."""
    plain = selector.get("matchLabels") or {k: v for k, v in selector.items() if isinstance(v, str)}
    return ",".join(f"{key}={value}" for key, value in sorted(plain.items()))
