"""Whether a quota leaves a Deployment room to roll. Nothing here does I/O."""

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from deployer.kube.health.builtin import replicas, rolling_limits
from deployer.kube.objects.model import Object, dig, name_of, pod_template
from deployer.kube.objects.resources import charge, quantity


class Shortage(NamedTuple):
    text: str
    hopeless: bool  # its own pods fill the quota, so no other workload's leaving can help


def shortage(live: Object, wanted: Object, count: int, quotas: Sequence[Object]) -> Shortage | None:
    """What stops a roll at `count` replicas, which keeps every old pod until one more new pod is up."""
    steady = dig(live, "status", "replicas") == dig(live, "status", "availableReplicas") == replicas(live)
    if not steady or not count or rolling_limits(wanted, count)[1]:
        return None
    found = []
    for quota in quotas:
        if dig(quota, "spec", "scopes") or dig(quota, "spec", "scopeSelector"):
            continue  # it may not count these pods; the wait will tell
        for resource, limit in dig(quota, "spec", "hard", default={}).items():
            old, new = (charge(dig(pod_template(item), "spec"), resource) for item in (live, wanted))
            if not new:
                continue
            used = dig(quota, "status", "used", resource, default=0)
            others = max(quantity(used) - old * replicas(live), Decimal(0))
            if (own := old * count + new) + others > quantity(limit):
                text = f"the quota {name_of(quota)} limits {resource} to {limit}, with {used} in use"
                found.append(Shortage(text, hopeless=own > quantity(limit)))
    return max(found, key=lambda short: short.hopeless, default=None)


def rolls_before_scaling(live: Object, wanted: Object, quotas: Sequence[Object]) -> bool:
    """The controller scales first, which would use up the room that the roll needs."""
    now, then = replicas(live), replicas(wanted)
    return then > now and bool(shortage(live, wanted, then, quotas)) and not shortage(live, wanted, now, quotas)
