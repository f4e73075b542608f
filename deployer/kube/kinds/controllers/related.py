"""Which ReplicationControllers a manifest takes over from, and what `kubectl rolling-update` left. No I/O."""

import os
import re
from collections.abc import Mapping, Sequence

from deployer.kube.client.cluster import Resource
from deployer.kube.health.builtin import replicas
from deployer.kube.objects.model import (
    Object,
    annotation,
    controller_of,
    dig,
    is_terminating,
    labels_of,
    name_of,
    pod_template,
    uid_of,
)
from deployer.kube.objects.ownership import Owner
from deployer.kube.objects.selectors import selects
from deployer.kube.objects.traits import asks_to_stay

CONTROLLERS = Resource("v1", "ReplicationController", "replicationcontrollers")
FULL_SIZE = "deployer/full-size"  # on every controller of a roll while it lasts, since their counts are in motion
SOURCE, DESIRED, ORIGINAL, _NEXT = KUBECTL_NOTES = tuple(
    f"kubectl.kubernetes.io/{key}"
    for key in ("update-source-id", "desired-replicas", "original-replicas", "next-controller-id")
)
CONFIG_LABEL = "openshift.io/deployment-config.name"


def pod_labels(controller: Object) -> dict[str, str]:
    """Also of a manifest that the server has not checked yet."""
    labels = dig(pod_template(controller), "metadata", "labels")
    return {key: value for key, value in labels.items() if isinstance(value, str)} if isinstance(labels, dict) else {}


def selector_of(controller: Object) -> dict[str, str]:
    return dict(dig(controller, "spec", "selector") or pod_labels(controller))


def is_free(controller: Object) -> bool:
    """Nothing else manages it. A DeploymentConfig's carry kubectl's annotations too."""
    return not (controller_of(controller) or CONFIG_LABEL in labels_of(controller) or is_terminating(controller))


def is_update_of(target: Object, source: Object) -> bool:
    return annotation(target, SOURCE) == f"{name_of(source)}:{uid_of(source)}"


def partners(controller: Object, present: Sequence[Object]) -> list[Object]:
    """The other halves of its unfinished `kubectl rolling-update`."""
    return [other for other in present if is_update_of(other, controller) or is_update_of(controller, other)]


def predecessors(
    manifest: Object,
    siblings: Sequence[Object],
    present: Sequence[Object],
    owner: Owner,
    replaces: Mapping[str, str] | None,
    backwards: bool = False,
) -> list[Object]:
    """Newest first. `siblings` are all the manifests of controllers for that namespace, this one included."""
    name, named = name_of(manifest), set(map(name_of, siblings))
    live = next((item for item in present if name_of(item) == name), None)
    others = [item for item in present if name_of(item) not in named and _may_go(item, owner)]
    nearest = [item for item in others if name_of(max(siblings, key=lambda s: _likeness(s, item))) == name]
    ours = [item for item in nearest if Owner.of(item) == owner and _likeness(manifest, item)[0]]
    # One that was dropped from the manifests, and merely shares a label, is left for the prune.
    closest = max((_likeness(manifest, item)[0] for item in ours), default=0)
    renamed = live is None or backwards or annotation(live, FULL_SIZE)
    found = [i for i in ours if annotation(i, FULL_SIZE) or (renamed and _likeness(manifest, i)[0] == closest)]
    if not backwards:
        found += [item for item in nearest if selects(replaces or {}, pod_labels(item) | labels_of(item))]
        found += [item for item in others if _awaits_renaming(item, name)]
    for known in [*found, *filter(None, [live])]:
        found += partners(known, others)
    distinct = {name_of(item): item for item in found}.values()
    return sorted(distinct, key=lambda i: (bool(annotation(i, SOURCE)), i["metadata"]["creationTimestamp"]))[::-1]


def _may_go(controller: Object, owner: Owner) -> bool:
    theirs = Owner.of(controller)
    of_another_step = theirs and theirs != owner and (theirs.plan, theirs.namespace) == (owner.plan, owner.namespace)
    return is_free(controller) and not of_another_step and not (asks_to_stay(controller) and not replicas(controller))


def _likeness(manifest: Object, controller: Object) -> tuple[int, int]:
    shared = pod_labels(manifest).items() & pod_labels(controller).items()
    return len(shared), len(os.path.commonprefix([name_of(manifest), name_of(controller)]))  # noqa: RUF071


def _awaits_renaming(controller: Object, name: str) -> bool:
    """The `--image` form runs the new version as NAME-HASH, selected by that hash, and renames it last."""
    base, _, suffix = name_of(controller).rpartition("-")
    return base == name and bool(re.fullmatch("[0-9a-f]{32}", suffix)) and suffix in selector_of(controller).values()


def full_size(controller: Object, present: Sequence[Object]) -> int:
    """How many pods it has when no roll is under way."""
    noted = annotation(controller, FULL_SIZE)
    if noted is None and annotation(controller, SOURCE):
        noted = annotation(controller, DESIRED)
    elif noted is None and partners(controller, present) and (first := annotation(controller, ORIGINAL) or ""):
        return max(int(first) if first.isdecimal() else 0, replicas(controller))  # kubectl never corrects it
    return int(noted) if noted and noted.isdecimal() else replicas(controller)


def wanted_size(given: int | None, live: Object | None, earlier: Sequence[Object]) -> int:
    """A manifest with no count, or with an autoscaler, keeps the count of what it replaces."""
    if given is not None:
        return given
    present = [*filter(None, [live]), *earlier]
    sizes = [full_size(controller, present) for controller in present]
    return sizes[0] if live and sizes[0] else max(sizes, default=1)


def is_abandoned(controller: Object, present: Sequence[Object]) -> bool:
    """Of the two halves of an unfinished update, a rollback brings back one: the older, unless only the newer runs."""
    for other in partners(controller, present):
        target, source = (controller, other) if is_update_of(controller, other) else (other, controller)
        took_over = replicas(target) and (not replicas(source) or (_serves(target) and not _serves(source)))
        if (replicas(source) or replicas(target)) and controller is (source if took_over else target):
            return True
    return False


def _serves(controller: Object) -> bool:
    return bool(dig(controller, "status", "readyReplicas"))


def holding_selector(manifest: Object, live: Object | None, pods: Sequence[Object]) -> dict[str, str]:
    """One that keeps both its old pods and its new ones while it rolls. Empty if they share no label."""
    wanted = selector_of(manifest)
    held = [*map(labels_of, pods), *([pod_labels(live)] if live and replicas(live) else [])]
    if all(selects(wanted, labels) for labels in held):
        return wanted
    return {key: value for key, value in pod_labels(manifest).items() if all(h.get(key) == value for h in held)}
