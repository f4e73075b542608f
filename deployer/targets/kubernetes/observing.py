"""A look at a version: its objects' health, and whether they are still the ones that it applied."""

from collections.abc import Sequence
from dataclasses import replace

from deployer.contracts.values import Observation, State, Version
from deployer.kube.delivery import canary
from deployer.kube.delivery.bundles import WITHHELD
from deployer.kube.health.monitor import Monitor
from deployer.kube.health.scaling import declares_its_count
from deployer.kube.health.verdicts import Verdict
from deployer.kube.kinds import jobs
from deployer.kube.kinds.catalog import kind_of
from deployer.kube.objects import order
from deployer.kube.objects.model import Object, Ref, annotation, dig, is_terminating, replaced
from deployer.kube.objects.ownership import was_applied
from deployer.kube.objects.traits import holds_data, is_one_off
from deployer.targets.kubernetes.version_data import VersionData
from deployer.targets.kubernetes.versions import Versions

_SUPERSEDED = Verdict(State.SUPERSEDED, "someone else has changed it since", "superseded")


class Observer:
    def __init__(self, monitor: Monitor, versions: Versions) -> None:
        self.has_applied = False  # this run has applied a whole version
        self._monitor = monitor
        self._versions = versions
        self._journal = monitor.cluster.context.journal

    def manifests(self, version: Version) -> list[Object]:
        """What is judged now. Work that has been settled, for better or worse, is not."""
        stages = VersionData.of(version).stages
        bundle = self._versions.bundles.load(stages[0]) if stages else self._versions.bundle(version)
        if only := VersionData.of(version).only:
            manifest = bundle[Ref.parse(only)]  # it may be a capture, whose count says nothing of what is wanted
            return [replaced(manifest, ("spec", "replicas"), None) if self._was_scaled(manifest) else manifest]
        resources = filter(order.is_resource, bundle.values())
        return [m for m in resources if not is_one_off(m) or jobs.is_awaited(m, self._journal)]

    def observe(self, version: Version, *, just_read: bool = False) -> Observation:
        """With `just_read`, the objects that `Versions.live` fetched serve, and the passive ones count too."""
        manifests, stages = self.manifests(version), VersionData.of(version).stages
        if stages:
            return self._observe_canaries(version, manifests, more=len(stages) > 1)
        found = self._versions.found if just_read else None
        seen = self._monitor.observe(manifests, None if VersionData.of(version).as_found else self._stranger, found)
        missing = [ref for m in manifests if found is not None and (ref := Ref.of(m)) not in found]
        if missing and seen.state is State.HEALTHY:
            return replace(seen, state=State.BLOCKED, reason="missing", summary=f"{missing[0]}: it does not exist")
        return seen

    def _was_scaled(self, manifest: Object) -> bool:
        if dig(manifest, "spec", "replicas") != 0:
            return False
        return not declares_its_count(self._monitor.cluster.find(Ref.of(manifest)) or {})

    def _observe_canaries(self, version: Version, manifests: Sequence[Object], more: bool) -> Observation:
        twins = {Ref.of(m) for m in manifests if canary.is_canary(m) and m["kind"] == "Deployment"}
        stable = {canary.twin_of(r): m for r, m in self._versions.bundle(version).items() if canary.twin_of(r) in twins}

        def moved(manifest: Object, live: Object | None) -> Verdict | None:
            before = VersionData.of(version).stable.get(Ref.of(manifest).id)
            changed = live and before and before != canary.pods_digest(live)
            return _SUPERSEDED if changed else None

        serving = self._monitor.observe(list(stable.values()), moved)
        if serving.state is State.SUPERSEDED:
            return serving
        old = [replace(instance, current=False) for instance in serving.instances]
        seen = self._monitor.observe(manifests, self._stranger)
        groups = {twin.name: Ref.of(manifest).name for twin, manifest in stable.items()}
        new = [replace(i, canary=True, group=groups[i.group]) if i.group in groups else i for i in seen.instances]
        state = State.CANARIES_READY if seen.state is State.HEALTHY else seen.state
        return replace(seen, state=state, instances=[*new, *old], more_canaries=more)

    def _stranger(self, manifest: Object, live: Object | None) -> Verdict | None:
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
        return None if same else _SUPERSEDED
