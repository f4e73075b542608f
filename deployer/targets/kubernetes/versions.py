"""Versions as bundles of manifests: which one is live, and what a rollback would put back.

A version's data names its `bundle`, its remaining canary `stages` and the `stable` pods beside them, the `work`
that it ran and its other `lasting` effects. `as_found` marks one that someone else deployed or changed, whose
objects are taken as they are.
"""

from collections.abc import Sequence
from dataclasses import asdict, replace

from deployer.contracts.values import Version, digest
from deployer.errors import Refused
from deployer.kube.client.cluster import Cluster
from deployer.kube.delivery.bundles import WITHHELD, Bundle, Bundles, bundle_of
from deployer.kube.health.snapshot import Survey
from deployer.kube.kinds.catalog import kind_of
from deployer.kube.objects.manifests import hide_secret
from deployer.kube.objects.model import Object, Ref, entries, is_terminating, pod_template, replaced
from deployer.kube.objects.ownership import captured, was_applied
from deployer.kube.objects.traits import is_active, is_one_off

_APPLIED = "applied"


def label(bundle: Bundle, id: str) -> str:
    workloads = [(ref, entries(pod_template(m), "spec", "containers")) for ref, m in bundle.items()]
    shown = next((f"{ref} ({found[0].get('image')})" for ref, found in workloads if found), str(next(iter(bundle))))
    return shown + f" and {len(bundle) - 1} more" * (len(bundle) > 1) + f", version {id[:8]}"


class Versions:
    def __init__(self, cluster: Cluster, bundles: Bundles) -> None:
        self.bundles = bundles
        self.found: dict[Ref, Object] = {}  # the objects that `live` last saw
        self._cluster = cluster
        self._journal = cluster.context.journal
        self._base: Bundle = {}

    @property
    def applied(self) -> list[Version]:
        """The last verified version, then each that has been applied since, wholly or in part."""
        return [Version(**fields) for fields in self._journal.memo.get(_APPLIED, [])]

    def applying(self, version: Version) -> None:
        self.set_applied(
            [*(other for other in self.applied if other.data["bundle"] != version.data["bundle"]), version]
        )

    def set_applied(self, versions: Sequence[Version]) -> None:
        self._journal.remember(_APPLIED, [asdict(version) for version in versions] or None)

    def bundle(self, version: Version) -> Bundle:
        return self.bundles.load(version.data["bundle"])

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
        newest = next(reversed(self.applied), None)
        self.bundles.know(wanted)  # if nothing changed, there is nothing to load
        stored = self.readable(newest) if newest else {}
        self._base = {
            ref: wanted[ref] if WITHHELD in manifest and manifest[WITHHELD] == digest(wanted.get(ref)) else manifest
            for ref, manifest in stored.items()
        }
        self.found = self._cluster.fetch({**self._base, **wanted}.values()) | bundle_of(extra)
        for item in self.found.values():
            hide_secret(item, self._cluster.context.hide)
        if not newest or not self._base:
            return self._as_found()
        if not any(ref in self.found or is_one_off(manifest) for ref, manifest in self._base.items()):
            return self._as_found()
        edited = [ref for ref, manifest in self._base.items() if self._was_edited(manifest, self.found.get(ref))]
        if not edited:
            return newest
        id = digest([newest.id, [replaced(captured(self.found[ref]), ("spec", "replicas"), None) for ref in edited]])
        said = f"{newest.label} with {edited[0]} changed by someone else"
        return Version(id[:20], said, {**newest.data, "as_found": True})

    def restore_point(self, live: Version) -> Version | None:
        """Our own manifest of each object that is as we applied it, and a capture of every other."""
        survey, snapshot, stepped_back = Survey(self._cluster), dict(self._base), False
        for ref, item in self.found.items():
            manifest, kind = snapshot.get(ref), kind_of(ref)
            if is_one_off(item) or is_terminating(item):
                continue
            if manifest and was_applied(manifest, item) and kind.is_intact(manifest, item):
                snapshot[ref] = kind.pinned(manifest, item, survey)
            elif capture := kind.capture(item, survey):
                snapshot[ref] = capture
                stepped_back |= pod_template(capture) != pod_template(item)
            else:
                snapshot.pop(ref, None)
                stepped_back = True
        if not snapshot:
            return None
        id = self.bundles.know(snapshot)
        if snapshot != self._base:
            self.bundles.save(id)
        if stepped_back:
            return Version(id, label(snapshot, id), {"bundle": id})
        return replace(live, data={"bundle": id if snapshot != self._base else live.data["bundle"]})

    def needed(self) -> set[str]:
        versions = [*self._journal.versions, *self.applied]
        return {id for version in versions for id in (version.data["bundle"], *version.data.get("stages", ()))}

    def _was_edited(self, manifest: Object, live: Object | None) -> bool:
        if live is None or is_one_off(live) or WITHHELD in manifest:
            return False
        if not was_applied(manifest, live):
            return not self._journal.unfinished  # or else that run never got to it
        return not kind_of(Ref.of(live)).is_intact(replaced(manifest, ("spec", "replicas"), None), live)

    def _as_found(self) -> Version | None:
        """What someone deployed before us. A namespace, or the config that a failed release left, is no version."""
        self._base, owned = {}, self._journal.owned
        found = {ref: item for ref, item in self.found.items() if not is_one_off(item) and not is_terminating(item)}
        if all(ref.kind == "Namespace" or (ref.id in owned and not is_active(ref)) for ref in found):
            return None
        id = self.bundles.know(bundle := {ref: captured(item) for ref, item in found.items()})
        return Version(id, f"{label(bundle, id)}, as it was found", {"bundle": id, "as_found": True})
