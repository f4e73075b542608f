"""Which workloads of a bundle get a new stamp, and so new pods, for a change of config. Nothing here does I/O."""

from collections.abc import Sequence

from deployer.kube.delivery import restarts
from deployer.kube.delivery.bundles import WITHHELD, Bundle
from deployer.kube.delivery.restarts import Objects, stamp_of, with_stamp
from deployer.kube.kinds.base import Change
from deployer.kube.objects import order
from deployer.kube.objects.model import Ref, pod_template
from deployer.kube.objects.order import Event

Readers = dict[Ref, list[Ref]]  # for each workload, the changed config that it reads


def for_deploy(wanted: Bundle, last: Objects, live: Objects, *, enabled: bool, settled: bool) -> tuple[Bundle, Readers]:
    """`last` was applied last. Unless that has `settled`, live config may differ only since it is not applied yet."""
    last = _whole(last)
    present = {ref: item for ref, item in live.items() if settled or ref not in last}
    bundle, readers = dict(wanted), {}
    wanted = {ref: manifest for ref, manifest in wanted.items() if order.is_applied_at(manifest, Event.UPGRADE)}
    for ref, manifest in wanted.items():
        if pod_template(manifest) and order.is_resource(manifest) and (ref in last or ref in live):
            stamp = stamp_of(last.get(ref) or live[ref])
            if config := restarts.changed_config(manifest, wanted, last, present):
                readers[ref] = config
                if enabled and restarts.can_restart(manifest):
                    stamp = restarts.next_stamp(manifest, wanted, stamp)
            bundle[ref] = with_stamp(manifest, stamp)
    return bundle, readers


def for_rollback(wanted: Bundle, undone: Sequence[Objects], live: Objects, *, enabled: bool) -> tuple[Bundle, Readers]:
    """Its own stamps serve, unless the config was changed without one."""
    bundle, readers, whole = dict(wanted), {}, _whole(wanted)
    undone = [_whole(other) for other in undone]
    for ref, manifest in whole.items():
        stamp = stamp_of(manifest)
        if ref not in live or any(stamp_of(other[ref]) != stamp for other in undone if ref in other):
            continue
        if config := restarts.changed_config(manifest, whole, *undone, live):
            readers[ref] = config
            if enabled and restarts.can_restart(manifest):
                bundle[ref] = with_stamp(manifest, restarts.next_stamp(manifest, whole, stamp))
    return bundle, readers


def remark_on(changes: Sequence[Change], readers: Readers, *, enabled: bool) -> None:
    for change in changes:
        if change.ref in readers and change.live and enabled and restarts.can_restart(change.manifest):
            change.remark = "; ".join(filter(None, [restarts.remark(readers[change.ref]), change.remark]))


def not_restarted(bundle: Bundle, readers: Readers, *, enabled: bool) -> list[str]:
    left = {ref: config for ref, config in readers.items() if not (enabled and restarts.can_restart(bundle[ref]))}
    return [restarts.unproven(ref, config, enabled) for ref, config in left.items()]


def _whole(bundle: Objects) -> Bundle:
    return {ref: manifest for ref, manifest in bundle.items() if WITHHELD not in manifest}
