"""What has changed outside deployer since a version was applied. Nothing here writes."""

from collections.abc import Iterator

from deployer.contracts.values import Version
from deployer.kube.delivery import diffs, drift
from deployer.kube.delivery.applier import Applier
from deployer.kube.delivery.bundles import WITHHELD
from deployer.kube.kinds.catalog import kind_of
from deployer.kube.objects import order
from deployer.kube.objects.model import Ref, dig, is_terminating, replaced
from deployer.kube.objects.ownership import Owner, was_applied
from deployer.kube.objects.traits import is_one_off

_REPLICAS = ("spec", "replicas")


def changes(version: Version, applier: Applier, only: Ref | None) -> Iterator[str]:
    """For the applier's bundle. A finished Job may go, and a count that an autoscaler sets is no change."""
    lasting = {ref: m for ref, m in applier.bundle.items() if order.is_resource(m) and not is_one_off(m)}
    lasting = {ref: manifest for ref, manifest in lasting.items() if only in (None, ref)}
    found, fields = applier.cluster.fetch(lasting.values()), diffs.secret_fields(applier.context)
    for ref, manifest in lasting.items():
        live = found.get(ref)
        if live is None or is_terminating(live):
            yield f"{ref} was deleted"
        elif WITHHELD not in manifest and not applier.owner.is_sibling(Owner.of(live)):
            ours, count, present = was_applied(manifest, live), dig(live, *_REPLICAS), fields.values_in(live)
            if count and count != dig(manifest, *_REPLICAS) and applier.is_autoscaled(ref):
                manifest = replaced(manifest, _REPLICAS, None)
            if not (ours and kind_of(ref).is_intact(manifest, live)):
                yield from drift.changed_fields(manifest, live, fields.values_in(manifest, version), present)
            yield from drift.added_fields(manifest, live, present)
