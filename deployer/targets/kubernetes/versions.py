"""Versions as bundles of manifests: which one is live, and what a rollback would put back."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import dropwhile

from deployer.contracts.values import Version, digest
from deployer.errors import Refused
from deployer.kube.client.cluster import Cluster
from deployer.kube.delivery.bundles import WITHHELD, Bundle, Bundles, bundle_of
from deployer.kube.delivery.canary.edits import Edits
from deployer.kube.health.cluster_view import ClusterView
from deployer.kube.kinds.catalog import kind_of
from deployer.kube.objects import order
from deployer.kube.objects.manifests import hide_secret
from deployer.kube.objects.model import Object, Ref, entries, is_terminating, pod_template, replaced
from deployer.kube.objects.order import Event
from deployer.kube.objects.ownership import Owner, captured, was_applied
from deployer.kube.objects.traits import is_active, is_one_off
from deployer.targets.kubernetes.version_data import VersionData, amended

_APPLIED = "applied"
_DEPLOYS = (Event.INSTALL, Event.UPGRADE)


def label(bundle: Bundle, id: str) -> str:
    workloads = [
        (ref, entries(pod_template(m), "spec", "containers")) for ref, m in bundle.items() if order.is_resource(m)
    ]
    shown = next((f"{ref} ({found[0].get('image')})" for ref, found in workloads if found), str(next(iter(bundle))))
    more = f" and {len(bundle) - 1} more" if len(bundle) > 1 else ""
    return f"{shown}{more}, version {id[:8]}"


class Versions:
    def __init__(self, cluster: Cluster, bundles: Bundles, owner: Owner) -> None:
        self.bundles = bundles
        self.found: dict[Ref, Object] = {}  # the objects that `live` last saw
        self.resources: dict[Ref, Object] = {}  # the same, without hooks
        self.last: Bundle = {}  # the manifests that were applied last
        self.intact: Bundle = {}  # those of them whose objects nobody has changed since
        self.moved: set[Ref] = set()  # what the last version has, but another step of the plan has taken since
        self._cluster = cluster
        self._owner = owner
        self._journal = cluster.context.journal

    @property
    def applied(self) -> list[Version]:
        """The last verified version, then each that has been applied since, wholly or in part."""
        return [Version(**fields) for fields in self._journal.memo.get(_APPLIED, [])]

    def applying(self, version: Version) -> None:
        self.set_applied([*self.applied_besides(version), version])

    def applied_besides(self, version: Version | None) -> list[Version]:
        bundle = VersionData.of(version).bundle if version else None
        return [other for other in self.applied if VersionData.of(other).bundle != bundle]

    def before(self, version: Version) -> Version | None:
        """What ran before it."""
        since = dropwhile(lambda other: other.id != version.id, self._journal.versions)
        return next((other for other in since if other.id != version.id), None)

    def set_applied(self, versions: Sequence[Version]) -> None:
        self._journal.remember(_APPLIED, [asdict(version) for version in versions] or None)

    def bundle(self, version: Version) -> Bundle:
        return self.bundles.load(VersionData.of(version).bundle)

    def readable(self, version: Version) -> Bundle:
        """Empty if it is lost: that must not stop the deploy which would mend it."""
        try:
            return self.bundle(version)
        except Refused as error:
            if error.reason != "lost-manifests":
                raise
            self._cluster.context.warn(error.cause)
            return {}

    def live(self, wanted: Bundle, extra: Sequence[Object] = ()) -> Version | None:
        """`wanted` is what is about to be applied, and `extra` the live objects that it will replace."""
        newest, self.intact = next(reversed(self.applied), None), {}
        self.bundles.know(wanted)  # if nothing changed, there is nothing to load
        stored = self.readable(newest) if newest else {}
        self.last = {
            ref: wanted[ref] if WITHHELD in manifest and manifest[WITHHELD] == digest(wanted.get(ref)) else manifest
            for ref, manifest in stored.items()
        }
        manifests = {**self.last, **wanted}
        deployed = (m for m in manifests.values() if any(order.is_applied_at(m, event) for event in _DEPLOYS))
        self.found = Edits(self._cluster).each_unedited(self._cluster.fetch(deployed)) | bundle_of(extra)
        unwanted = (self.last.keys() - wanted.keys()) & self.found.keys()
        self.moved = {ref for ref in unwanted if self._owner.is_sibling(Owner.of(self.found[ref]))}
        for ref in self.moved:
            del self.last[ref], self.found[ref]
        self.resources = {ref: item for ref, item in self.found.items() if order.is_resource(manifests.get(ref, item))}
        for item in self.found.values():
            hide_secret(item, self._cluster.context.hide)
        if not newest or not self.last:
            return self._as_found()
        if not any(ref in self.found or is_one_off(m) or not order.is_resource(m) for ref, m in self.last.items()):
            return self._as_found()
        self.intact = {
            ref: manifest
            for ref, manifest in self.last.items()
            if (live := self.resources.get(ref))
            and was_applied(manifest, live)
            and kind_of(ref).is_intact(manifest, live)
        }
        others = ((ref, manifest) for ref, manifest in self.last.items() if ref not in self.intact)
        edited = [ref for ref, manifest in others if self._was_edited(manifest, self.resources.get(ref))]
        if not edited:
            return newest
        id = digest([newest.id, [replaced(captured(self.found[ref]), ("spec", "replicas"), None) for ref in edited]])
        said = f"{newest.label} with {edited[0]} changed by someone else"
        return amended(replace(newest, id=id[:20], label=said), as_found=True)

    def live_object(self, stub: Object) -> Version | None:
        """The live version, of which only that object is judged; or else the object as it is."""
        whole, ref = self.live({}), Ref.of(stub)
        if whole and ref in self.last:
            return amended(whole, stages=[], as_found=True, only=ref.id)
        if not (found := self._cluster.fetch([stub])):
            return None
        id = self.bundles.know(bundle := {ref: captured(found[ref])})
        return VersionData(bundle=id, as_found=True, only=ref.id).version(id, label(bundle, id))

    def restore_point(self, live: Version) -> Version | None:
        """Our own manifest of each object that is as we applied it, and a capture of every other."""
        view, snapshot, stepped_back = ClusterView(self._cluster), dict(self.last), False
        for ref, item in self.resources.items():
            manifest, kind = snapshot.get(ref), kind_of(ref)
            if is_one_off(item) or is_terminating(item):
                continue
            if manifest and was_applied(manifest, item) and kind.is_intact(manifest, item):
                snapshot[ref] = kind.pinned(manifest, item, view)
            elif capture := kind.capture(item, view):
                snapshot[ref] = capture
                stepped_back |= pod_template(capture) != pod_template(item)
            else:
                snapshot.pop(ref, None)
                stepped_back = True
        if not snapshot:
            return None
        id = self.bundles.know(snapshot)
        if differs := bool(self.moved) or snapshot != self.last:
            self.bundles.save(id)
        if stepped_back:
            return VersionData(bundle=id).version(id, label(snapshot, id))
        return VersionData(bundle=id if differs else VersionData.of(live).bundle).version(live.id, live.label)

    def needed(self) -> set[str]:
        stored = map(VersionData.of, [*self._journal.versions, *self.applied])
        return {id for data in stored for id in (data.bundle, data.closing, *data.stages) if id}

    def _was_edited(self, manifest: Object, live: Object | None) -> bool:
        if live is None or is_one_off(live) or WITHHELD in manifest or not order.is_resource(manifest):
            return False
        if not was_applied(manifest, live):
            return not self._journal.unfinished  # or else that run never got to it
        return not kind_of(Ref.of(live)).is_intact(replaced(manifest, ("spec", "replicas"), None), live)

    def _as_found(self) -> Version | None:
        """What someone deployed before us. A namespace, or the config that a failed release left, is no version."""
        self.last, owned = {}, self._journal.owned
        found = {ref: item for ref, item in self.resources.items() if not is_one_off(item) and not is_terminating(item)}
        if all(ref.kind == "Namespace" or (ref.id in owned and not is_active(ref)) for ref in found):
            return None
        id = self.bundles.know(bundle := {ref: captured(item) for ref, item in found.items()})
        return VersionData(bundle=id, as_found=True).version(id, f"{label(bundle, id)}, as it was found")
