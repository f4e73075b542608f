"""A look at a stage: the canaries' health, the stable pods beside them, and who gets the requests."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from deployer.contracts.values import Instance, Observation, State
from deployer.kube.client.cluster import Cluster
from deployer.kube.delivery.canary import weights
from deployer.kube.delivery.canary.copies import SUFFIX, copy_ref
from deployer.kube.delivery.canary.edits import Edits
from deployer.kube.delivery.canary.holding import pods_digest
from deployer.kube.delivery.canary.stage import Plan, Stage
from deployer.kube.health.monitor import Monitor, Override
from deployer.kube.health.services import selector_of
from deployer.kube.health.verdicts import Verdict
from deployer.kube.objects.model import Object, Ref, dig, name_of
from deployer.kube.settings import Canary

SUPERSEDED = Verdict(State.SUPERSEDED, "someone else has changed it since", "superseded")


def observe(
    monitor: Monitor,
    stage: Stage,
    objects: Sequence[Object],
    stable: Mapping[str, str],
    settings: Canary | None,
    *,
    more: bool,
    override: Override | None = None,
) -> Observation:
    """`stable` is what each workload ran when the canaries began; `more` says that another stage follows."""
    cluster, edits, refs = monitor.cluster, Edits(monitor.cluster), list(map(Ref.parse, stable))

    def moved(manifest: Object, live: Object | None) -> Verdict | None:
        return SUPERSEDED if live and stable[Ref.of(manifest).id] != pods_digest(edits.unedited(live)) else None

    def special(manifest: Object, live: Object | None) -> Verdict | None:
        ref = Ref.of(manifest)
        if ref not in stage.templates:
            return override(manifest, live) if override else None
        if live and _partition(live) != stage.plan.partitions[ref.id]:
            return Verdict(State.BLOCKED, "it does not have the canaries' partition", "unfinished")
        return None

    stubs = [ref.stub(found.api_version) for ref in refs if (found := cluster.resource_of(*ref.type))]
    serving = monitor.observe(stubs, moved)
    if serving.state is State.SUPERSEDED:
        return serving
    old = [replace(instance, current=False) for instance in serving.instances]
    if stage.is_hold:
        return Observation(State.CANARIES_READY, "nothing is applied until the promotion", instances=old)
    seen = monitor.observe(objects, special)
    new = [_as_canary(instance, stage, refs, monitor) for instance in seen.instances]
    seen = replace(seen, instances=[*new, *(i for i in old if i.id not in {other.id for other in new})])
    seen = replace(seen, more_canaries=more, pause=settings.pause if settings else 0)
    if lost := _lost_share(stage.plan, cluster):
        blocked = replace(seen, state=State.BLOCKED, reason="no-route", summary=lost, advice="See what else sets it")
        return blocked if seen.state is State.HEALTHY else seen
    share = "" if stage.plan.traffic is None else f"; the canaries get {stage.plan.traffic}% of requests"
    if seen.state is State.HEALTHY:
        seen = replace(seen, state=State.CANARIES_READY, summary=seen.summary + share)
    return replace(seen, canary_traffic=stage.plan.traffic)


def _as_canary(instance: Instance, stage: Stage, stable: Sequence[Ref], monitor: Monitor) -> Instance:
    for ref in stage.templates:
        if instance.group == ref.name and ref in monitor.snapshots and (pod := monitor.pods.get(instance.id)):
            first = dig(monitor.snapshots[ref].item, "spec", "ordinals", "start", default=0)
            tried = int(name_of(pod).rpartition("-")[2]) - first >= stage.plan.partitions[ref.id]
            return replace(instance, canary=tried and instance.current, current=tried and instance.current)
    if not any(instance.group == name_of(made) for made in stage.deployments):
        return instance
    original = next((ref.name for ref in stable if copy_ref(ref).name == instance.group), None)
    return replace(instance, canary=True, group=original or instance.group.removesuffix(SUFFIX))


def _partition(live: Object) -> int:
    return int(dig(live, "spec", "updateStrategy", "rollingUpdate", "partition", default=0))


def _lost_share(plan: Plan, cluster: Cluster) -> str | None:
    """Checks of canaries that get no request would prove nothing."""
    services = list(map(Ref.parse, plan.services))
    for id, keys in plan.widened.items():
        if not selector_of(cluster.find(Ref.parse(id))).keys().isdisjoint(keys):
            return f"{Ref.parse(id)} does not lead to the canaries"
    if plan.traffic == 100:
        for ref in services:
            if selector_of(cluster.find(ref)) != selector_of(cluster.find(copy_ref(ref))):
                return f"{ref} does not lead to the canaries"
    elif plan.traffic:
        for ref in map(Ref.parse, plan.routes):
            route = cluster.find(ref)
            if route is None or weights.services_of(route).isdisjoint(map(copy_ref, services)):
                return f"{ref} sends no request to the canaries"
    return None
