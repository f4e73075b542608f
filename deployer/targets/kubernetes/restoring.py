"""What a rollback would do. Nothing here writes."""

from collections.abc import Callable
from dataclasses import replace

from deployer import parallel
from deployer.contracts.values import Version
from deployer.kube.client.cluster import Cluster
from deployer.kube.delivery import diffs
from deployer.kube.delivery.applier import Applier
from deployer.kube.delivery.bundles import WITHHELD, Bundle
from deployer.kube.delivery.hooks import Hooks
from deployer.kube.kinds import definitions
from deployer.kube.kinds.base import Action, Change
from deployer.kube.kinds.catalog import kind_of
from deployer.kube.kinds.definitions import DEFINITION
from deployer.kube.objects import order
from deployer.kube.objects.model import Object, Ref, annotation, dig
from deployer.kube.objects.order import Event
from deployer.kube.objects.ownership import APPLIED, captured, was_applied
from deployer.kube.objects.traits import is_one_off
from deployer.kube.pruning.leftovers import Inspection
from deployer.targets.kubernetes import stamping
from deployer.targets.kubernetes.version_data import VersionData
from deployer.targets.kubernetes.versions import Versions


class Rollback:
    """The stored bundle, but with no definition narrowed, and with new pods where they would keep newer config."""

    def __init__(self, to: Version, versions: Versions, applier_for: Callable[[Bundle], Applier]) -> None:
        self._to = to
        self._versions = versions
        applier = applier_for(stored := versions.bundle(to))
        enabled = applier.settings.restart_on_config_change
        resources = {ref: manifest for ref, manifest in stored.items() if order.is_resource(manifest)}
        hooks = [manifest for manifest, _ in Hooks(applier).due(Event.ROLLBACK, resources)]
        live = applier.cluster.fetch([*resources.values(), *hooks])
        self._undone = [versions.readable(version) for version in versions.applied if version.id != to.id]
        resources, readers = stamping.for_rollback(resources, self._undone, live, enabled=enabled)
        kept = {
            ref: self._widened(resources[ref], live[ref]) for ref in live if ref.type == DEFINITION and ref in resources
        }
        self.bundle = stored | resources | kept
        self.applier = applier = replace(applier, bundle=self.bundle)
        self.changes = [change for change in applier.plan(live) if WITHHELD not in change.manifest]
        self.changes += Hooks(applier).preview(Event.ROLLBACK, live)
        stamping.remark_on(self.changes, readers, enabled=enabled)
        self.unproven = stamping.not_restarted(self.bundle, readers, enabled=enabled)

    def diff(self, added: set[Ref]) -> list[str]:
        """`added` are the objects that only the undone versions brought."""
        applier = self.applier
        due = [change for change in self.changes if change.action is not Action.NONE]
        parallel.each(lambda change: kind_of(change.ref).validate(change, applier), due)
        fields = diffs.secret_fields(applier.context)
        lines = [line for change in due if _differs(change) for line in diffs.change_lines(change, fields, self._to)]
        look = Inspection(applier.cluster, applier.owner, going=added - self.bundle.keys(), undoing=True)
        for leftover in look.leftovers([ref.id for ref in added], self.bundle, ()):
            item = look.objects.get(leftover.id)
            if item and not (is_one_off(item) or leftover.kept_because or leftover.guard):
                lines.append(f"- {leftover.label}")
        return lines

    def _widened(self, earlier: Object, live: Object) -> Object:
        if WITHHELD in earlier or was_applied(earlier, live):
            return earlier
        ours = (bundle.get(Ref.of(live)) for bundle in self._undone)
        return definitions.widened(next((m for m in ours if m and was_applied(m, live)), captured(live)), earlier)


def obstacle_to(bundle: Bundle, cluster: Cluster) -> str | None:
    """Why it cannot be put back. An object whose manifest was withheld must still be as it was."""
    withheld = {ref: m for ref, m in bundle.items() if WITHHELD in m and order.is_resource(m)}
    live = cluster.fetch(withheld.values())
    if changed := [str(ref) for ref, m in withheld.items() if annotation(live.get(ref), APPLIED) != m[WITHHELD]]:
        cause = f"`state: local` stores no secrets, so {', '.join(changed)} cannot be put back"
        return f"{cause}. Deploy the earlier version's files instead"
    return None


def kept_definitions(version: Version, versions: Versions, cluster: Cluster) -> list[str]:
    """What the version did to definitions, and a rollback leaves."""
    changed = [ref for ref in versions.readable(version) if ref.type == DEFINITION]
    before = versions.readable(earlier) if changed and (earlier := versions.before(version)) else {}
    manifests = [m for ref in changed if (m := versions.bundle(version)[ref]) != before.get(ref)]
    return [
        definitions.not_undone(ref)
        for ref, live in cluster.fetch(manifests).items()
        if not VersionData.of(version).stages or was_applied(versions.bundle(version)[ref], live)
        if ref not in before or not (was_applied(before[ref], live) or dig(before[ref], "spec") == live["spec"])
    ]


def _differs(change: Change) -> bool:
    """An object may be due only for our own marks."""
    return bool(
        change.remark or not (change.live and change.result) or any(diffs.differences(change.live, change.result))
    )
