"""A look at a version: its objects' health, and whether they are still the ones that it applied."""

from dataclasses import replace

from deployer.contracts.values import Observation, State, Version
from deployer.kube.delivery.bundles import WITHHELD
from deployer.kube.delivery.canary import observing
from deployer.kube.delivery.canary.observing import SUPERSEDED
from deployer.kube.delivery.canary.stage import Stage
from deployer.kube.health.monitor import Monitor
from deployer.kube.health.scaling import declares_its_count
from deployer.kube.health.verdicts import Verdict
from deployer.kube.kinds import jobs
from deployer.kube.kinds.catalog import kind_of
from deployer.kube.objects import order
from deployer.kube.objects.model import Object, Ref, annotation, dig, is_terminating, replaced
from deployer.kube.objects.ownership import was_applied
from deployer.kube.objects.traits import holds_data, is_one_off
from deployer.kube.settings import Canary
from deployer.targets.kubernetes.version_data import VersionData
from deployer.targets.kubernetes.versions import Versions


class Observer:
    def __init__(self, monitor: Monitor, versions: Versions, canary: Canary | None) -> None:
        self.has_applied = False  # this run has applied a whole version
        self._monitor = monitor
        self._versions = versions
        self._canary = canary
        self._journal = monitor.cluster.context.journal

    def manifests(self, version: Version) -> list[Object]:
        """What is judged now. Work that has been settled, for better or worse, is not."""
        stage = self._stage(version)
        bundle = stage.objects if stage else self._versions.bundle(version)
        if only := VersionData.of(version).only:
            manifest = bundle[Ref.parse(only)]  # it may be a capture, whose count says nothing of what is wanted
            return [replaced(manifest, ("spec", "replicas"), None) if self._was_scaled(manifest) else manifest]
        moved = () if self.has_applied else self._versions.moved
        resources = (manifest for ref, manifest in bundle.items() if order.is_resource(manifest) and ref not in moved)
        judged = [m for m in resources if not is_one_off(m) or jobs.is_awaited(m, self._journal)]
        return [*judged, *(stage.stateful_sets if stage else ())]

    def observe(self, version: Version, *, just_read: bool = False) -> Observation:
        """With `just_read`, the objects that `Versions.live` fetched serve, and the passive ones count too."""
        manifests, data = self.manifests(version), VersionData.of(version)
        if stage := self._stage(version):
            more = len(data.stages) > 1
            return observing.observe(
                self._monitor, stage, manifests, data.stable, self._canary, more=more, override=self._unless_applied
            )
        found = self._versions.found if just_read else None
        seen = self._monitor.observe(manifests, None if data.as_found else self._unless_applied, found)
        missing = [ref for m in manifests if found is not None and (ref := Ref.of(m)) not in found]
        if missing and seen.state is State.HEALTHY:
            return replace(seen, state=State.BLOCKED, reason="missing", summary=f"{missing[0]}: it does not exist")
        return seen

    def _was_scaled(self, manifest: Object) -> bool:
        if dig(manifest, "spec", "replicas") != 0:
            return False
        return not declares_its_count(self._monitor.cluster.find(Ref.of(manifest)) or {})

    def _stage(self, version: Version) -> Stage | None:
        stages = VersionData.of(version).stages
        return Stage.from_bundle(self._versions.bundles.load(stages[0])) if stages else None

    def _unless_applied(self, manifest: Object, live: Object | None) -> Verdict | None:
        """The health of something other than what we applied says nothing about this version."""
        if live is None or is_terminating(live) or WITHHELD in manifest:
            return None
        if is_one_off(manifest):
            same = annotation(live, jobs.WORK) == annotation(manifest, jobs.WORK)
        elif was_applied(manifest, live):
            same = not kind_of(Ref.of(live)).is_superseded(manifest, live)
        elif holds_data(live):
            return None  # a rollback may have had to leave it
        elif self._journal.unfinished and not self.has_applied:
            return Verdict(State.BLOCKED, "an interrupted run did not get to apply it", "unfinished")
        else:
            same = False
        return None if same else SUPERSEDED
