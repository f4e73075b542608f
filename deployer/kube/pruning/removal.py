"""Deleting what the step owns, outside a prune: after a rollback, for a withdrawal, and for `destroy`."""

from collections.abc import Collection, Sequence
from itertools import groupby

from deployer import parallel
from deployer.errors import Refused
from deployer.kube.client.cluster import Cluster
from deployer.kube.delivery.bundles import Bundle, Bundles
from deployer.kube.objects.model import Object, Ref, pod_template
from deployer.kube.objects.ownership import Owner
from deployer.kube.objects.traits import is_active, is_one_off, tier
from deployer.kube.pruning.leftovers import Inspection


def delete_all(items: Sequence[Object], cluster: Cluster) -> None:
    """In the reverse of the order of applying, each tier gone before the next is touched."""
    ordered = sorted(items, key=lambda item: -tier(Ref.of(item)))
    for _, group in groupby(ordered, lambda item: tier(Ref.of(item))):
        batch = list(group)
        parallel.each(lambda item: cluster.delete(item, "Foreground" if pod_template(item) else "Background"), batch)
        cluster.await_gone(batch)


def take_back(added: Collection[Ref], kept: Bundle, cluster: Cluster, owner: Owner, *, passive: bool) -> None:
    """Remove what a rejected version brought, but for data, finished work and what something else uses."""
    ids = {ref.id for ref in added} & cluster.context.journal.owned
    for active in (True, False) if passive else (True,):
        inspection = Inspection(cluster, owner, going={ref for ref in added if active and is_active(ref)})
        doomed = []
        for leftover in inspection.leftovers([id for id in ids if is_active(Ref.parse(id)) is active], kept, ()):
            item = inspection.objects.get(leftover.id)
            if leftover.gone or (item and is_one_off(item)):
                continue
            if item and not leftover.kept_because and not leftover.guard:
                doomed.append(item)
            elif active:
                cluster.context.warn(f"kept {leftover.label}: {leftover.kept_because or 'it holds data'}")
        if doomed:
            cluster.context.say(
                f"removing what the rejected version added: {', '.join(str(Ref.of(d)) for d in doomed[:10])}"
            )
            delete_all(doomed, cluster)


def destroyable(cluster: Cluster, owner: Owner, refs: Collection[Ref]) -> list[Object]:
    """All of these, but for data without consent, and for what something else uses."""
    context, doomed = cluster.context, []
    inspection = Inspection(cluster, owner, going=refs, destroying=True, unmarked_too=not context.journal.owned)
    for leftover in inspection.leftovers([ref.id for ref in refs], {}, ()):
        if leftover.gone:
            continue
        if leftover.id not in inspection.objects:
            raise Refused("unreadable", f"{leftover.label}: {leftover.kept_because}")
        if leftover.kept_because:
            context.warn(f"{leftover.label} is kept: {leftover.kept_because}")
        elif leftover.guard and not context.allows(leftover.guard):
            context.warn(f"{leftover.label} is kept: it holds data. To destroy it too: --allow {leftover.guard}")
        else:
            doomed.append(inspection.objects[leftover.id])
    return doomed


def destroy(doomed: Sequence[Object], cluster: Cluster, bundles: Bundles) -> None:
    home = Ref("", "Namespace", "", cluster.namespace)
    delete_all([item for item in doomed if Ref.of(item) != home], cluster)
    bundles.keep_only(())
    for item in doomed:
        if Ref.of(item) == home:  # it takes the lock with it, so there is no waiting for it
            cluster.delete(item)
