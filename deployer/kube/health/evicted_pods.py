"""Pods of StatefulSets and DaemonSets that a node rejected or evicted. Nothing here does I/O.

Their controllers delete them at once and make others, so only a watch sees them.
"""

from collections import defaultdict
from collections.abc import Iterable

from deployer.contracts.values import Instance, InstanceState
from deployer.kube.health import builtin, pods
from deployer.kube.health.verdicts import Snapshot
from deployer.kube.objects.model import Object, controller_of, dig, explain, is_terminating, name_of, uid_of

_IS_UPDATED = {"StatefulSet": builtin.is_updated, "DaemonSet": builtin.is_of_generation}


def is_one(item: Object) -> bool:
    """A pod that is being deleted ends as `Failed` too."""
    ended = pods.phase(item) == "Failed" and not is_terminating(item)
    return ended and dig(controller_of(item), "kind") in _IS_UPDATED


def as_instances(snapshot: Snapshot, seen: Iterable[Object]) -> list[Instance]:
    """For each place that has no ready pod now, the last pod that ended there, with all of them as its crashes."""

    def place(pod: Object) -> str:
        return name_of(pod) if snapshot.ref.kind == "StatefulSet" else str(dig(pod, "spec", "nodeName"))

    places, filled = defaultdict(list), {place(pod) for pod in snapshot.pods if pods.is_ready(pod)}
    for pod in seen:
        its_own = dig(controller_of(pod), "uid") == uid_of(snapshot.item)
        if (
            its_own
            and snapshot.caught_up
            and _IS_UPDATED[snapshot.ref.kind](snapshot.item, pod)
            and place(pod) not in filled
        ):
            places[place(pod)].append(pod)
    return [
        Instance(
            uid_of(lost[-1]),
            f"pod {name_of(lost[-1])}",
            InstanceState.SICK,
            snapshot.ref.name,
            crashes=len(lost),
            detail=explain(lost[-1]["status"]) or "its node ended it",
        )
        for lost in places.values()
        if len(lost) > 1  # once is not yet a pattern, and its successor is starting
    ]
