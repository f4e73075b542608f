"""The stages between a deploy's changes and its promotion. Nothing here writes."""

from collections.abc import Collection, Sequence

from deployer.clock import describe
from deployer.contracts.values import Finding
from deployer.errors import Refused, Unreachable
from deployer.kube.client.api import ApiError
from deployer.kube.delivery.applier import Applier
from deployer.kube.delivery.bundles import bundle_of
from deployer.kube.delivery.canary import copies, holding, routing
from deployer.kube.delivery.canary.related import RelatedObjects
from deployer.kube.delivery.canary.stage import Plan, Stage, Staging
from deployer.kube.health import builtin, routes
from deployer.kube.kinds.base import Action, Change
from deployer.kube.objects.model import DEPLOYMENT, STATEFUL_SET, Object, Ref, dig, entries, labels_of, pod_template
from deployer.kube.objects.selectors import selects
from deployer.kube.objects.traits import holds_back
from deployer.kube.settings import Canary


def plan(changes: Sequence[Change], dropped: Collection[Object], applier: Applier, *, waves: bool = True) -> Staging:
    """`dropped` are the live objects that the new version no longer has. With `waves`, earlier ones may go first."""
    settings, context = applier.settings.canary, applier.context
    manual = context.policy.manual
    try:
        related, held = RelatedObjects(applier), manual or not waves
        found = stages(changes, settings, related, dropped, held=held) if settings else []
    except Unreachable:
        raise
    except Refused as error:  # a release under way has its stages already
        return Staging(findings=[] if context.journal.noted else [Finding(error.reason, error.cause)])
    if not found and manual and holding.changes_running_pods(changes, dropped):
        found = [Stage()]
    if not found:
        return Staging()
    running = [*(c.live for c in changes if c.live and c.ref not in found[0].objects), *dropped]
    stable = {Ref.of(item).id: holding.pods_digest(item) for item in running if holding.keeps_pods(item)}
    return Staging(found, (), _lines(found, changes, settings.pause if settings else 0, manual=manual), stable)


def stages(
    changes: Sequence[Change],
    settings: Canary,
    related: RelatedObjects,
    dropped: Collection[Object] = (),
    *,
    held: bool = False,
) -> list[Stage]:
    """Empty if no workload that has pods can get canaries. Raises `Refused` for a share that cannot be had."""
    joining = _joining(changes, dropped, related)
    named = [c for c in changes if not c.hook and c.ref.name in (settings.deployments or [c.ref.name])]
    named = [c for c in named if c.live or (c.ref in joining and c.ref.type == DEPLOYMENT)]
    changing = [c for c in named if (c.replaces_pods or c.action is Action.REPLACE or not c.live) and _has_pods(c)]
    changing = [change for change in changing if settings.deployments or not _must_run_alone(change)]
    shares = settings.shares
    deployments = [change for change in changing if change.ref.type == DEPLOYMENT]
    sets = [change for change in changing if _can_partition(change, related.applier) and not shares]
    if shares and changing:
        deployments = _with_requests(
            deployments, named, settings, related, by_route=any(0 < share < 100 for share in shares)
        )
    if not (deployments or sets):
        return []
    placed = routing.place(deployments, related, by_traffic=bool(shares))
    common = _common_plan(deployments, placed, shares, related)
    needed = {*placed.services, *placed.widened, *map(Ref.parse, common.routes)}
    waiting = {*joining, *(_routes_to_new_pods(changes, placed.services) if shares else ())}
    first, copied = holding.ahead_of([*deployments, *sets], changes, needed, waiting, held=held)
    pod_labels = {c.ref: placed.pod_labels[c.ref] | _bridges(c, common) for c in deployments}
    manifests = {c.ref: copies.reading_copies(c.manifest, copied) for c in (*deployments, *sets)}
    counts = {c.ref: _count(c, related.applier) for c in (*deployments, *sets)}
    found: list[Stage] = []
    for step in settings.traffic or settings.steps:
        size = "100%" if shares == [0] else step
        wanted = {ref: max(1, builtin.share(size, count, round_up=True)) for ref, count in counts.items()}
        canaries = [copies.deployment(manifests[c.ref], wanted[c.ref], pod_labels[c.ref]) for c in deployments]
        partitions = {c.ref.id: max(_replicas(c) - wanted[c.ref], _own_partition(c), 1) for c in sets}
        own = common.model_copy(update={"traffic": int(step[:-1]) if shares else None, "partitions": partitions})
        stage = Stage(bundle_of([*first, *placed.objects, *canaries]), {c.ref: manifests[c.ref] for c in sets}, own)
        if stage not in found[-1:]:
            found.append(stage)
    _try_copies(placed.objects, related.applier)
    return found


def _joining(changes: Sequence[Change], dropped: Collection[Object], related: RelatedObjects) -> set[Ref]:
    """New workloads that would take requests from the stable pods as soon as they ran. A first deploy has none."""
    if not any(item and holding.keeps_pods(item) for item in (*dropped, *(change.live for change in changes))):
        return set()
    new = [c for c in changes if not (c.live or c.hook) and holding.keeps_pods(c.manifest)]
    return {change.ref for change in new if related.takes_requests(change.manifest)}


def _routes_to_new_pods(changes: Sequence[Change], stable: Collection[Ref]) -> set[Ref]:
    """New routes that would give the new version requests beside its share."""
    new = [change for change in changes if change.live is None]
    services = {change.ref for change in new if change.ref not in stable}
    found = (change for change in new if change.ref.type in routes.TYPES)
    return {c.ref for c in found if any(backend.service in services for backend in routes.backends(c.manifest))}


def _common_plan(
    deployments: Sequence[Change], placed: routing.Placement, shares: Sequence[int], related: RelatedObjects
) -> Plan:
    partial = [share for share in shares if 0 < share < 100]
    goes_down = any(_goes_down(change, related.applier) for change in deployments if change.live)
    switches = bool(shares) and (shares[-1] in (0, 100) or goes_down)
    stands_in = (switches or placed.widened) and (goes_down or not all(change.live for change in deployments))
    routing.require_switchable(placed.services if switches else placed.widened, related)
    routing.require_excludable(placed.budgets, related)
    own = {change.ref: labels_of(pod_template(change.manifest)) for change in deployments}
    return Plan(
        switches=switches,
        services=[ref.id for ref in placed.services],
        routes=routing.usable_routes(list(placed.services), related, partial[0]) if partial else {},
        budgets=[ref.id for ref in placed.budgets],
        pod_labels={c.ref.id: own[c.ref] for c in deployments if shares and c.action is Action.UPDATE},
        widened={ref.id: keys for ref, keys in placed.widened.items()},
        own_labels={ref.id: labels for ref, labels in own.items() if stands_in},
        selectors={ref.id: selector for ref, selector in placed.services.items() if stands_in},
    )


def _bridges(change: Change, plan: Plan) -> dict[str, str]:
    own = labels_of(pod_template(change.manifest))
    services = [Ref.parse(id) for id, selector in plan.selectors.items() if selects(selector, own)]
    return {key: value for ref in services for key, value in copies.bridge(ref).items()}


def _with_requests(
    changing: list[Change], named: Sequence[Change], settings: Canary, related: RelatedObjects, *, by_route: bool
) -> list[Change]:
    """A worker has no requests to share, so it waits for the promotion, unless the plan asks for it by name."""
    deployments = [change for change in named if change.ref.type == DEPLOYMENT]
    if not deployments:
        raise Refused("no-route", "`canary.traffic` is for Deployments. A StatefulSet gets canaries by `canary.steps`")
    reached = routing.reachable(deployments, related, by_route=by_route)
    missed = [change.ref for change in changing if change not in reached]
    if by_route and (not reached or (missed and settings.deployments)):
        raise routing.no_route(missed)
    return [change for change in changing if change in reached or settings.deployments or not reached]


def _try_copies(manifests: Sequence[Object], applier: Applier) -> None:
    for manifest in manifests:
        try:
            applier.cluster.apply(manifest, force=True, dry_run=True)
        except ApiError as error:
            if not applier.cluster.skips_dry_run(error):
                raise Refused(error.reason, f"the canaries need {Ref.of(manifest)}: {error.cause}") from error


def _replicas(change: Change) -> int:
    return builtin.replicas(change.live or change.manifest)


def _has_pods(change: Change) -> bool:
    states = (change.live or change.manifest, change.result or change.manifest)
    return change.ref.group == "apps" and all(map(builtin.replicas, states))


def _must_run_alone(change: Change) -> bool:
    """`Recreate` is how an author keeps two versions, as of a database, from writing to one volume."""
    old, new = (_writable_claims(item) for item in (change.live, change.manifest))
    return dig(change.manifest, "spec", "strategy", "type") == "Recreate" and not old.isdisjoint(new)


def _writable_claims(workload: Object | None) -> set[str]:
    claims = (volume.get("persistentVolumeClaim") for volume in entries(pod_template(workload), "spec", "volumes"))
    return {claim.get("claimName") for claim in claims if claim and not claim.get("readOnly")}


def _count(change: Change, applier: Applier) -> int:
    declared = dig(change.manifest, "spec", "replicas")
    return _replicas(change) if declared is None or applier.is_autoscaled(change.ref) else int(declared)


def _goes_down(change: Change, applier: Applier) -> bool:
    """Its own rollout may leave it with no pod for a while."""
    after, count = change.result or change.manifest, _count(change, applier)
    recreated = change.action is Action.REPLACE or dig(after, "spec", "strategy", "type") == "Recreate"
    return recreated or builtin.rolling_limits(after, count)[1] >= count


def _can_partition(change: Change, applier: Applier) -> bool:
    """Its lowest ordinal must stay as it is, or the canaries would be the whole rollout."""
    if change.ref.type != STATEFUL_SET or change.action is not Action.UPDATE or holds_back(change.manifest):
        return False
    return max(1, _own_partition(change)) < _replicas(change) <= _count(change, applier)


def _own_partition(change: Change) -> int:
    return int(dig(change.manifest, "spec", "updateStrategy", "rollingUpdate", "partition", default=0))


def _lines(found: Sequence[Stage], changes: Sequence[Change], pause: float, *, manual: bool) -> list[str]:
    if found[0].is_hold:
        return ["  nothing is applied until `deployer promote`: running pods would change, and they get no canaries"]
    lines = []
    for number, stage in enumerate(found, 1):
        own, parts = stage.plan, []
        for change in changes:
            if change.ref.id in own.partitions:
                parts.append(f"{_replicas(change) - own.partitions[change.ref.id]} of the pods of {change.ref}")
            elif change.ref.type == DEPLOYMENT and (made := stage.objects.get(copies.copy_ref(change.ref))):
                count = builtin.replicas(made)
                parts.append(f"{count} {'canary' if count == 1 else 'canaries'} of {change.ref}")
        if own.traffic is not None:
            by = own.services if own.traffic == 100 else own.routes if own.traffic else ()
            through = f" through {', '.join(str(Ref.parse(id)) for id in by)}" if by else ""
            parts.append(f"{own.traffic}% of requests{through}")
        waits = manual and number == len(found)
        parts += ["until `deployer promote`"] if waits else [f"for {describe(pause)}"] if pause else []
        lines.append(f"  stage {number} of {len(found)}: {', '.join(parts)}")
    switch = "the canaries take every request while " if found[-1].plan.switches else ""
    return [*lines, f"  promotion: {switch}the changes above are applied"]
