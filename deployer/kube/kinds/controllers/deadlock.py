"""The rollout that OpenShift's legacy updater can never finish. Nothing here does I/O.

It let the pods number the *old* count plus the surge, and kept the *new* count available.
"""

import re

from deployer.kube.health.builtin import share
from deployer.kube.objects.model import Object, dig

_BANNER = re.compile(r"keep (\d+) pods available, don't exceed (\d+) pods")


def limits(config: Object, wanted: int) -> tuple[int, int]:
    """The surge and the pods that may be unavailable. Giving only one of them makes the other 0."""
    given = [dig(config, "spec", "strategy", "rollingParams", key) for key in ("maxSurge", "maxUnavailable")]
    default = 0 if any(amount not in (None, 0, "0%") for amount in given) else "25%"
    up, down = (default if amount is None else amount for amount in given)
    surge = share(up, wanted, round_up=True)
    return surge, share(down, wanted, round_up=False) or int(surge == 0)


def predicted(config: Object, old: int, wanted: int) -> str | None:
    """The numbers, if the legacy updater would hang on the way from `old` pods to `wanted`."""
    if dig(config, "spec", "strategy", "type", default="Rolling") != "Rolling" or not (old and wanted):
        return None
    surge, unavailable = limits(config, wanted)
    keep, most = wanted - unavailable, old + surge
    if most > keep:
        return None
    return (
        f"from {old} to {wanted} replicas with maxSurge {surge} and maxUnavailable {unavailable}, the legacy updater"
        f" must keep {keep} pods available and not exceed {most} pods, so it can neither add one nor remove one"
    )


def announced(log: str) -> str | None:
    """The deployer's own words, if they show that it hangs. The current updater always has a pod to spare."""
    found = _BANNER.search(log)
    return found[0] if found and int(found[2]) <= int(found[1]) else None
