"""The names of the new and of the stable pods, as patterns for a query's `=~`."""

from deployer.checks.base import Subject

NEW, STABLE = "$new_pods", "$stable_pods"
_NO_POD = "no pod"  # an empty pattern would match every series that lacks the label


def filled(subject: Subject, **queries: str | None) -> dict[str, str]:
    new, stable = _pattern(subject, current=True), _pattern(subject, current=False)
    return {key: query.replace(NEW, new).replace(STABLE, stable) for key, query in queries.items() if query}


def _pattern(subject: Subject, *, current: bool) -> str:
    """While there are canaries, only their workloads count."""
    groups = {instance.group for instance in subject.instances if instance.canary}
    labels = [i.label for i in subject.instances if i.current is current and (not groups or i.group in groups)]
    names = sorted(label.removeprefix("pod ") for label in labels if label.startswith("pod "))
    return "|".join(name.replace(".", "[.]") for name in names) or _NO_POD
