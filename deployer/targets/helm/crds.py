"""What a chart has in `crds/`. Helm would install it once and never again, so deployer applies it."""

from collections.abc import Mapping, Sequence

from deployer import parallel
from deployer.contracts.values import Finding
from deployer.errors import Refused
from deployer.kube.client.api import ApiError
from deployer.kube.client.cluster import Cluster
from deployer.kube.delivery import diffs, refusals
from deployer.kube.delivery.applier import Applier
from deployer.kube.health.monitor import Monitor
from deployer.kube.kinds import definitions
from deployer.kube.kinds.base import Action, Change
from deployer.kube.kinds.catalog import kind_of
from deployer.kube.objects.model import Object, Ref, dig

CRD = "CustomResourceDefinition"


def defined_by(changes: Sequence[Change]) -> set[tuple[str, str]]:
    """The groups and kinds whose definitions are installed or changed."""
    due = [c.manifest for c in changes if c.ref.kind == CRD and c.action is not Action.NONE]
    return {(dig(manifest, "spec", "group"), dig(manifest, "spec", "names", "kind")) for manifest in due}


def widened_by(changes: Sequence[Change]) -> list[str]:
    """The names of the definitions that are installed or gain something, which no rollback takes back."""
    due = [change for change in changes if change.ref.kind == CRD and change.action is not Action.NONE]
    return [change.ref.name for change in due if not change.live or definitions.lost(change.manifest, change.live)]


def plan(manifests: Mapping[Ref, Object], applier: Applier, *, only_missing: bool) -> list[Change]:
    """Those that are missing or differ. Writes nothing."""
    try:
        found = applier.cluster.fetch(manifests.values())
    except ApiError as error:
        if error.code != 403:
            raise
        applier.context.warn(f"the chart's crds/ are left as they are, and `skip_crds: true` says so: {error.cause}")
        return []
    changes = [
        Change(m, found.get(ref), Action.UPDATE if ref in found else Action.CREATE) for ref, m in manifests.items()
    ]
    due = [change for change in changes if change.live is None or not only_missing]
    parallel.each(lambda change: _examine(change, applier), due)
    return [change for change in due if change.action is not Action.NONE]


def _examine(change: Change, applier: Applier) -> None:
    live, manifest = change.live, change.manifest
    if live and change.ref.kind == CRD and definitions.lost(live, manifest) and not definitions.lost(manifest, live):
        applier.context.say(f"{change.ref} stays as it is: it has all that the chart's has, and more")
        change.action = Action.NONE
        return
    try:
        change.result = applier.cluster.apply(manifest, force=True, dry_run=True)
    except ApiError as error:
        if live and error.code == 403 and not any(d[2] for d in diffs.differences(live, manifest)):
            change.action = Action.NONE
        elif not applier.cluster.skips_dry_run(error):
            guard, message = refusals.explain(change.ref, error)
            advice = "To leave the chart's crds/ alone: `skip_crds: true`"
            change.findings.append(Finding("rejected" if guard == "immutable-field" else guard, f"{message}\n{advice}"))
        return
    if live and not any(diffs.differences(live, change.result)):
        change.action = Action.NONE
    else:
        change.findings += kind_of(change.ref).preflight(change, applier)


def apply(changes: Sequence[Change], cluster: Cluster, monitor: Monitor) -> None:
    """Returns once the server has their kinds."""

    def send(change: Change) -> None:
        try:
            cluster.apply(change.manifest, force=True)
        except ApiError as error:
            raise Refused(*refusals.explain(change.ref, error)) from error

    cluster.context.say(f"applying {len(changes)} of the chart's crds/")
    parallel.each(send, changes)
    manifests = [change.manifest for change in changes]
    cluster.context.wait(lambda: monitor.observe(manifests), monitor.signals(manifests))
    cluster.rediscover()
