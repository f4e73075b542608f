"""Deleting what the step owns, outside a prune: after a rollback, for a withdrawal, and for `destroy`."""

from collections.abc import Collection, Iterable, Sequence
from itertools import groupby

from deployer import parallel
from deployer.contracts.context import Context
from deployer.errors import Refused
from deployer.kube.client.cluster import Cluster
from deployer.kube.delivery.bundles import Bundle, Bundles
from deployer.kube.objects.model import Object, Ref, pod_template
from deployer.kube.objects.ownership import Owner
from deployer.kube.objects.traits import is_active, is_one_off, tier
from deployer.kube.pruning.leftovers import ADOPTED, DELETE_DATA, Inspection


class Adoptions:
    """The objects that existed before the step took them over. No version brought them, so no rollback deletes them."""

    _KEY = "adopted"  # in the memo

    def __init__(self, context: Context) -> None:
        self._context = context

    @property
    def refs(self) -> set[Ref]:
        return set(map(Ref.parse, self._context.journal.memo.get(self._KEY, ())))

    def add(self, refs: Iterable[Ref]) -> None:
        self._store({*self.refs, *refs})

    def keep_only(self, deployed: Iterable[Ref]) -> None:
        """One that has left the manifests is pruned, and is the step's own if it comes back."""
        self._store(self.refs.intersection(deployed))

    def name_kept(self, going: Iterable[Object]) -> None:
        """Name those of them that a rollback leaves running."""
        adopted = self.refs
        for item in going:
            if (ref := Ref.of(item)) in adopted and is_active(ref) and not is_one_off(item):
                self._context.warn(f"kept {ref} as it is: {ADOPTED}")

    def _store(self, refs: Iterable[Ref]) -> None:
        self._context.journal.remember(self._KEY, sorted(ref.id for ref in refs) or None)


def delete_all(items: Sequence[Object], cluster: Cluster) -> None:
    """In the reverse of the order of applying, each tier gone before the next is touched."""
    ordered = sorted(items, key=lambda item: -tier(Ref.of(item)))
    for _, group in groupby(ordered, lambda item: tier(Ref.of(item))):
        batch = list(group)
        parallel.each(lambda item: cluster.delete(item, "Foreground" if pod_template(item) else "Background"), batch)
        cluster.await_gone(batch)


def take_back(
    added: Collection[Ref], kept: Bundle, cluster: Cluster, owner: Owner, *, passive: bool, release: str | None = None
) -> None:
    """Remove what a rejected version brought, except data, finished work and what something else uses.

    With `delete-data` a custom resource goes too. Claims, definitions and namespaces never do.
    """
    context = cluster.context
    ours = [ref for ref in added if release or ref.id in context.journal.owned]
    for active in (True, False) if passive else (True,):
        batch = [ref for ref in ours if is_active(ref) is active]
        inspection = Inspection(cluster, owner, undoing=True, release=release)
        to_delete = []
        for leftover in inspection.leftovers([ref.id for ref in batch], kept, ()):
            item = inspection.objects.get(leftover.id)
            if leftover.gone or (item and is_one_off(item)):
                continue
            if item and not leftover.kept_because and (not leftover.guard or (active and context.allows(DELETE_DATA))):
                to_delete.append(item)
            elif active:
                why = leftover.kept_because or f"it holds data. To remove it: --allow {DELETE_DATA}"
                context.warn(f"kept {leftover.label}: {why}")
        if to_delete:
            names = ", ".join(str(Ref.of(item)) for item in to_delete[:10])
            context.say(f"removing what the rejected version added: {names}")
            delete_all(to_delete, cluster)


def destroyable(cluster: Cluster, owner: Owner, refs: Collection[Ref], *, release: str | None = None) -> list[Object]:
    """The live objects of these, except data without consent, and what something else uses."""
    context, to_delete = cluster.context, []
    unmarked_too = not context.journal.owned
    inspection = Inspection(cluster, owner, refs, destroying=True, unmarked_too=unmarked_too, release=release)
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
            to_delete.append(inspection.objects[leftover.id])
    return to_delete


def destroy(items: Sequence[Object], cluster: Cluster, bundles: Bundles) -> None:
    """Delete these and the stored manifests, and last the namespace that holds the record."""
    home = Ref("", "Namespace", "", cluster.namespace)
    delete_all([item for item in items if Ref.of(item) != home], cluster)
    bundles.keep_only(())
    for item in items:
        if Ref.of(item) == home:  # it takes the lock with it, so there is no waiting for it
            cluster.delete(item)
