"""What `promote: manual` holds back, and what may be applied ahead of canaries. Nothing here does I/O."""

from collections.abc import Collection, Sequence

from deployer.contracts.values import digest
from deployer.kube.delivery.canary import copies
from deployer.kube.kinds.base import Action, Change
from deployer.kube.objects.model import SERVICE, Object, Ref, dig, is_built_in, pod_template
from deployer.kube.objects.order import position_of
from deployer.kube.objects.ownership import contains
from deployer.kube.objects.references import CONFIG, config_of
from deployer.kube.objects.traits import is_active, is_one_off, is_stateless

_GRANTS = ("RoleBinding", "ClusterRoleBinding", "ResourceQuota")


def keeps_pods(item: Object) -> bool:
    """It is a workload whose pods last."""
    return bool(pod_template(item)) and not is_one_off(item) and item["kind"] != "CronJob"


def pods_digest(workload: Object | None) -> str:
    return digest(pod_template(workload).get("spec"))[:12]


def changes_running_pods(changes: Sequence[Change], dropped: Collection[Object]) -> bool:
    """`dropped` are the live objects that the new version no longer has."""
    return any(map(_is_felt, changes)) or any(keeps_pods(item) or _may_have_pods(Ref.of(item)) for item in dropped)


def _is_felt(change: Change) -> bool:
    live, after = change.live, change.result or change.manifest
    if live is None or change.action is Action.NONE or is_one_off(change.manifest):
        return False
    if keeps_pods(live):
        count = dig(live, "spec", "replicas", default=1)
        shrinks = dig(after, "spec", "replicas", default=count) < count
        return bool(count) and (change.replaces_pods or change.action is Action.REPLACE or shrinks)
    if change.ref.type in CONFIG:  # a mounted file changes with no restart
        return _has_other_data(change)
    if change.ref.type == SERVICE:
        return bool(dig(live, "spec", "selector") != dig(after, "spec", "selector"))
    if not _may_have_pods(change.ref):
        return False
    dropped_a_field = not contains(change.manifest.get("spec"), dig(change.previous, "spec", default={}))
    same = live.get("spec") == after.get("spec") if change.result else contains(live.get("spec"), after.get("spec"))
    return dropped_a_field or not same


def _has_other_data(change: Change) -> bool:
    """A new label is no reason for a copy, which would lack whatever a controller has put into the original."""
    live, after = change.live or {}, change.result or change.manifest
    return any((live.get(key) or {}) != (after.get(key) or {}) for key in ("data", "binaryData"))


def _may_have_pods(ref: Ref) -> bool:
    """Through an operator."""
    return not is_built_in(ref.group) and not is_stateless(*ref.type)


def ahead_of(
    tried: Sequence[Change], changes: Sequence[Change], needed: Collection[Ref], waiting: Collection[Ref], *, held: bool
) -> tuple[list[Object], set[Ref]]:
    """What is applied before these get canaries, and the config that is copied for them.

    Earlier waves go first, unless the release is `held` for approval. New objects that are `needed` always do,
    and those that are `waiting` never.
    """
    due = [change for change in changes if change.action is not Action.NONE]
    copied = {c.ref: c.manifest for c in due if c.live and c.ref.type in CONFIG and _has_other_data(c)}
    positions = [position_of(change.manifest) for change in tried]

    def comes_first(change: Change) -> bool:
        position = position_of(change.manifest)
        if change.ref in needed and change.live is None:
            return True
        if change.ref in copied or change.ref in waiting or change in tried:
            return False
        if position > max(positions) and is_active(change.ref):
            return False
        ordered_first = position < min(positions) and not held and copied.keys().isdisjoint(config_of(change.manifest))
        return bool(change.hook) or ordered_first or _is_unfelt(change)

    def copies_for(manifest: Object) -> list[Ref]:
        return [ref for ref, config in copied.items() if position_of(config) <= position_of(manifest)]

    first = [copies.reading_copies(c.manifest, copies_for(c.manifest)) for c in due if comes_first(c)]
    return [*first, *map(copies.copy_of, copied.values())], set(copied)


def _is_unfelt(change: Change) -> bool:
    """What the canaries may need, and the stable pods do not feel: new objects, rights and migrations."""
    # A controller of a new name may replace an old one, and a new autoscaler may remove pods.
    is_new = change.live is None and change.ref.kind not in ("ReplicationController", "HorizontalPodAutoscaler")
    if is_new or is_one_off(change.manifest):
        return True
    harmless = not is_active(change.ref) or change.ref.kind in _GRANTS
    return harmless and change.ref.type not in CONFIG and change.action is Action.UPDATE
