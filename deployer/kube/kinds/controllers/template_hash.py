"""Which template a ReplicationController's pod was made from. Nothing here does I/O.

The controller does not say, so the templates that deployer applies carry their own fingerprint into each pod.
"""

from typing import Any

from deployer.contracts.values import digest
from deployer.kube.objects.model import Object, annotation, dig, entries, pod_template, replaced

STAMP = "deployer/template"
_PATH = ("metadata", "annotations", STAMP)
_AS_GIVEN = ("command", "args", "env", "envFrom")  # here a pod that has more than its template is of another one
_TOKEN = "kube-api-access-"


def tidied(value: Any) -> Any:
    """Without the empty values that one encoder writes and another leaves out."""
    if isinstance(value, dict):
        return {key: kept for key, inner in value.items() if (kept := tidied(inner)) not in (None, {}, [])}
    return [tidied(inner) for inner in value] if isinstance(value, list) else value


def unstamped(template: Object) -> Object:
    bare = replaced(template, _PATH, None)
    return replaced(bare, _PATH[:2], dig(bare, *_PATH[:2]) or None)


def fingerprint(template: Object) -> str:
    """Of a template that has the server's defaults."""
    return digest(tidied(unstamped(template)))[:16]


def stamped(template: Object, stamp: str) -> Object:
    return replaced(template, _PATH, stamp)


def is_stamped(controller: Object) -> bool:
    """False also once someone has edited the template, and left the stamp in it."""
    template = pod_template(controller)
    return annotation(template, STAMP) == fingerprint(template)


def origin(pod: Object, controller: Object) -> str:
    """The fingerprint of the template that the pod runs."""
    template, own = pod_template(controller), annotation(pod, STAMP)
    if is_stamped(controller) or (own and own != annotation(template, STAMP)):
        return own or "unknown"
    return fingerprint(as_run(template, pod))


def is_current(pod: Object, controller: Object) -> bool:
    return origin(pod, controller) == fingerprint(pod_template(controller))


def as_run(template: Object, pod: Object) -> Object:
    """The template with the pod's values. What admission added to the pod is left out, as far as that can be told."""
    result: Object = _overlaid(unstamped(template), pod)
    for key in ("initContainers", "containers"):
        running = {container["name"]: container for container in entries(pod, "spec", key)}
        for container in entries(result, "spec", key):
            container |= {field: value for field, value in running[container["name"]].items() if field in _AS_GIVEN}
    return result


def _overlaid(wanted: Any, actual: Any) -> Any:
    if isinstance(wanted, dict) and isinstance(actual, dict):
        return {key: _overlaid(value, actual[key]) for key, value in wanted.items() if key in actual}
    if not (isinstance(wanted, list) and isinstance(actual, list)):
        return actual
    twins = [_twin(item, actual) for item in wanted]
    if None in twins:
        return [_overlaid(item, item) for item in actual if not str(dig(item, "name")).startswith(_TOKEN)]
    return list(map(_overlaid, wanted, twins))


def _twin(item: Any, among: list[Any]) -> Any:
    if item in among:
        return item
    return next((other for other in among if dig(item, "name") and dig(other, "name") == item["name"]), None)
