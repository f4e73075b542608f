"""What a deploy of the rendered manifests would do. Nothing here writes."""

from collections.abc import Mapping, Sequence

from deployer.caching import cached_property
from deployer.contracts.values import Diff, Finding
from deployer.kube.delivery import diffs, preflight, restarts
from deployer.kube.delivery.applier import Applier
from deployer.kube.delivery.bundles import WITHHELD, Bundle, id_of
from deployer.kube.delivery.canary.stage import Staging
from deployer.kube.delivery.hooks import Hooks
from deployer.kube.kinds.base import Action, Change
from deployer.kube.objects import order
from deployer.kube.objects.model import Object, Ref
from deployer.kube.objects.order import Event
from deployer.kube.objects.traits import is_active, is_one_off
from deployer.targets.kubernetes import stamping
from deployer.targets.kubernetes.version_data import VersionData
from deployer.targets.kubernetes.versions import Versions


class Deploy:
    """Worked out from what `Versions.live` last saw."""

    def __init__(self, applier: Applier, readers: stamping.Readers, versions: Versions) -> None:
        self.applier = applier
        self.bundle: Bundle = dict(applier.bundle)
        self.changes: list[Change] = []  # for each resource, then for each hook that is due
        self.unproven: list[str] = []
        self.staging = Staging()
        self._readers = readers
        self._versions = versions
        self._context = applier.context
        self.event = Event.INSTALL if self._installs() else Event.UPGRADE

    def examine(self, origins: Mapping[Ref, str]) -> list[Finding]:
        applier, found = self.applier, self._versions.found
        resources = applier.plan(found, self._versions.intact)
        hooks = Hooks(applier).preview(self.event, found) if self._is_release(resources) else []
        findings = preflight.examine([*resources, *hooks], applier, origins)
        self.changes = [*resources, *(hooks if self._is_release(resources) else [])]  # a dry run may show no change
        enabled = applier.settings.restart_on_config_change
        for change in self.changes:
            if WITHHELD not in (previous := self._versions.last.get(change.ref, {})):
                change.previous = previous or None
        stamping.remark_on(self.changes, self._readers, enabled=enabled)
        self.unproven = stamping.not_restarted(self.bundle, self._readers, enabled=enabled)
        due = {change.ref: change.manifest for change in self.changes if change.action is not Action.NONE}
        self.unproven += restarts.outside_readers(applier.cluster, due, found)
        if applier.settings.canary or self._context.policy.manual:
            from deployer.kube.delivery.canary import planning  # most runs need none of its many modules

            self.staging = planning.plan(self.changes, self._dropped(), applier)
        return [*findings, *self.staging.findings, *applier.monitor.preflight(self.changes)]

    def diff(self) -> Diff:
        fields = diffs.secret_fields(self._context, self.bundle.values())
        changes = [*self.changes, *self._idle_hooks()]
        lines = [line for change in changes for line in diffs.change_lines(change, fields)]
        dropped = [ref for ref, m in self._versions.last.items() if ref not in self.bundle and not order.is_skipped(m)]
        lines += [f"~ {ref} is no longer in the manifests" for ref in dropped]
        lines += [f"~ {ref} has moved to another step" for ref in sorted(self._versions.moved)]
        lines += [f"  {reason}" for reason in self.unproven if lines]
        lines += self.staging.lines
        return Diff(bool(lines) or not self._is_recorded, lines)

    def _dropped(self) -> list[Object]:
        """What runs, and the manifests no longer have. A version that still waits may have dropped it already."""
        versions = self._versions
        earlier = {ref: m for version in versions.applied for ref, m in versions.readable(version).items()}
        going = [m for ref, m in earlier.items() if ref not in self.bundle and order.is_resource(m)]
        found = self.applier.cluster.fetch(going) | versions.resources
        return [item for ref, item in found.items() if ref not in self.bundle]

    def _idle_hooks(self) -> list[Change]:
        """Those that change, and do not run in this deploy."""
        idle, planned = [], {change.ref for change in self.changes}
        for ref, manifest in self.bundle.items() if not self._is_recorded else ():
            previous, hook = self._versions.last.get(ref), order.hook_of(manifest)
            if hook and hook.moments and ref not in planned and previous != manifest:
                action, remark = Action.UPDATE if previous else Action.CREATE, f"{hook.name} hook, it does not run now"
                idle.append(Change(manifest, None, action, remark=remark, previous=previous))
        return idle

    def _is_release(self, resources: Sequence[Change]) -> bool:
        """Hooks run whenever there is anything to deploy, and only then."""
        policy = self._context.policy
        asked = policy.force or policy.when == "always" or self._context.journal.unfinished
        return asked or any(change.action is not Action.NONE for change in resources) or not self._is_recorded

    @cached_property
    def _is_recorded(self) -> bool:
        """The record has this bundle as the last one, but for what is never applied."""
        last, newest = self._versions.last, self._versions.applied[-1:]
        if not newest or self._versions.moved:
            return False
        if last == self.bundle or VersionData.of(newest[0]).bundle == id_of(self.bundle):
            return True
        old, new = ({ref: m for ref, m in bundle.items() if not order.is_skipped(m)} for bundle in (last, self.bundle))
        return old == new

    def _installs(self) -> bool:
        """Nothing runs yet, or only what an install left that was never verified."""
        versions, journal = self._versions, self._context.journal
        if versions.last:
            newest, good = versions.applied[-1], journal.last_good
            return VersionData.of(newest).install and not (good and good.id == newest.id)
        running = (ref for ref, item in versions.resources.items() if is_active(ref) and not is_one_off(item))
        return all(ref.id in journal.owned for ref in running) and not (versions.applied and versions.resources)
