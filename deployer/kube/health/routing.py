"""Changes after which all seems healthy, while a Service has no pod to send to or a DaemonSet no node to run on."""

from collections.abc import Iterator
from contextlib import suppress

from deployer.contracts.values import Finding
from deployer.kube.client.api import ApiError
from deployer.kube.client.cluster import NODES, PODS, SERVICES
from deployer.kube.kinds.base import ApplyContext, Change
from deployer.kube.objects.model import Object, containers_of, dig, entries, labels_of, name_of, pod_template
from deployer.kube.objects.selectors import selector_text, selects

_GUARD = "selects-nothing"


def of_service(change: Change, applier: ApplyContext) -> Iterator[Finding]:
    old, new = (dig(item, "spec", "selector", default={}) for item in (change.live, change.result))
    yield from _of_target_ports(change, new, applier)
    if not old or not new or old == new or _coming(new, change, applier):
        return
    present = _present(change, applier)
    if any(selects(old, labels) for labels in present) and not any(selects(new, labels) for labels in present):
        message = f"{change.ref} has pods now, but its new selector ({selector_text(new)}) would match none"
        yield Finding(_GUARD, message, warning=applier.context.policy.follows)


def _of_target_ports(change: Change, selector: Object, applier: ApplyContext) -> Iterator[Finding]:
    old, new = (
        {port["port"]: port.get("targetPort") for port in entries(item, "spec", "ports")}
        for item in (change.live, change.result)
    )
    moved = [(old[port], target) for port, target in new.items() if old.get(port, target) != target]
    if not (moved and selector):
        return
    running = applier.cluster.items(PODS, change.ref.namespace, selector_text(selector))
    present, coming = set().union(*map(_ports, running)), _coming(selector, change, applier)
    for before, target in moved:
        if before in present and target not in present.union(*map(_ports, coming)):
            message = f"{change.ref} would send to the port {target}, which its pods do not have"
            yield Finding(_GUARD, message, warning=isinstance(target, int) or not coming)  # a later step may bring it


def of_daemon_set(change: Change, applier: ApplyContext) -> Iterator[Finding]:
    """Where nodes cannot be listed, or an affinity is to blame, the wait finds out."""
    old, new = (dig(pod_template(item), "spec", "nodeSelector") for item in (change.live, change.result))
    if new and new != old and dig(change.live, "status", "desiredNumberScheduled"):
        with suppress(ApiError):
            if not list(applier.cluster.items(NODES, "", selector_text({"matchLabels": new}), metadata_only=True)):
                yield Finding(_GUARD, f"{change.ref} has pods now, but no node has the labels {selector_text(new)}")


def of_workload(change: Change, applier: ApplyContext) -> Iterator[Finding]:
    old, new = pod_template(change.live), pod_template(change.result)
    if not old or not new or (labels_of(old).items() <= labels_of(new).items() and _ports(old) <= _ports(new)):
        return
    for service in applier.as_it_will_be(SERVICES, change.ref.namespace):
        selector, whose = dig(service, "spec", "selector", default={}), f"the Service {name_of(service)}"
        if not selects(selector, labels_of(old)):
            continue
        if selects(selector, labels_of(new)):
            targets = {port.get("targetPort") or port.get("port") for port in entries(service, "spec", "ports")}
            for port in sorted(targets & (_ports(old) - _ports(new)), key=str):
                # A pod may listen on a number that it does not declare; a name leads nowhere else.
                message = f"{whose} sends to the port {port}, which the new pods of {change.ref} do not have"
                yield Finding(_GUARD, message, warning=isinstance(port, int))
        elif not _coming(selector, change, applier):
            others = [labels for labels in _present(change, applier) if not selects(labels_of(old), labels)]
            if not any(selects(selector, labels) for labels in others):
                lost = f"the new pods of {change.ref} lack the labels {selector_text(selector)}"
                yield Finding(_GUARD, f"{lost}, so {whose} would be left with none")


def _ports(template: Object) -> set[str | int]:
    ports = [port for container in containers_of(template["spec"]) for port in entries(container, "ports")]
    return {port[key] for port in ports for key in ("name", "containerPort") if key in port}


def _coming(selector: Object, change: Change, applier: ApplyContext) -> list[Object]:
    neighbours = (manifest for ref, manifest in applier.bundle.items() if ref.namespace == change.ref.namespace)
    return [template for template in map(pod_template, neighbours) if selects(selector, labels_of(template))]


def _present(change: Change, applier: ApplyContext) -> list[Object]:
    return [labels_of(pod) for pod in applier.cluster.items(PODS, change.ref.namespace, metadata_only=True)]
