"""The `helm` target."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from deployer.contracts.protocols import Destroys, Prunes
from deployer.contracts.store import Location
from deployer.contracts.values import (
    Adopted,
    Diff,
    Finding,
    Leftover,
    Observation,
    Recorded,
    Rendered,
    Signal,
    State,
    Version,
)
from deployer.errors import Invalid, Problem, Refused
from deployer.kube.client.cluster import Cluster
from deployer.kube.client.store import ClusterStore
from deployer.kube.delivery import preflight
from deployer.kube.delivery.applier import Applier
from deployer.kube.health.monitor import Monitor
from deployer.kube.kinds import definitions
from deployer.kube.kinds.base import Action
from deployer.kube.kinds.catalog import kind_of
from deployer.kube.objects.model import Object, Ref, pod_template
from deployer.kube.pruning.removal import delete_all
from deployer.kube.target import ClusterTarget
from deployer.targets.helm import (
    adoption,
    baselines,
    chart_files,
    chart_tests,
    charts,
    crds,
    diff_lines,
    installed,
    outside,
    records,
)
from deployer.targets.helm.binary import Helm, with_helm_defaults
from deployer.targets.helm.dry_run import dry_run
from deployer.targets.helm.observing import Observer, pending_finding
from deployer.targets.helm.operations import Operator
from deployer.targets.helm.preview import Examiner, Preview
from deployer.targets.helm.release import Release
from deployer.targets.helm.removal import Remover
from deployer.targets.helm.revisions import Revision, in_place, with_id
from deployer.targets.helm.rollback import Rollback
from deployer.targets.helm.settings import HelmSettings, release_name
from deployer.targets.helm.upgrade import ADOPTED, Upgrade
from deployer.targets.helm.versions import HelmData

GUARDS = {
    **{name: risk for name, risk in preflight.GUARDS.items() if name != "other-namespace"},
    "pending-release": "marks a revision as failed while someone's Helm may still be working on it",
}


class HelmTarget(ClusterTarget[HelmSettings], Prunes, Destroys):
    settings_type = HelmSettings
    guards = GUARDS

    _chart: charts.Chart | None = None
    _preview: Preview | None = None  # by the last preflight
    _found: Revision | None = None  # what kubectl deployed, while there is no release
    _newest_seen = 0  # the revision that was the newest when the command began
    _definitions: Sequence[str] = ()  # those that this command installed or changed
    _to_destroy: Sequence[Object] = ()  # what was shown for consent, and so all that `destroy` deletes

    @classmethod
    def settings_for_name(cls, name: str, namespace: str | None) -> HelmSettings:
        return HelmSettings.model_construct(chart="", release=name, namespace=namespace)

    @classmethod
    def recognise(cls, path: Path) -> dict[str, Any] | None:
        return chart_files.recognise(path)

    def adopt(self, recognised: Mapping[str, Any]) -> Adopted | None:
        return installed.adopt(recognised["chart"], self.cluster, self.settings.release, self.settings.namespace)

    def render(self) -> Rendered:
        self._chart = charts.Chart(self.settings, self.context, self._name)
        return self._chart.render()

    def parsed_input(self) -> Any:
        return self._chart.parsed() if self._chart else None

    def locate(self) -> Location:
        server, namespace = self.cluster.connection.server, self.cluster.namespace
        home = Ref("", "Namespace", "", namespace).stub("v1")
        creates = self.settings.create_namespace and self._chart is not None
        store = ClusterStore(self.cluster, records.store_name(self._name), lambda: home if creates else None)
        label = f"the release {self._name} in the namespace {namespace} at {server}"
        return Location(f"helm {server} {namespace} {self._name}", label, store, self._name, namespace)

    def records(self) -> Sequence[Recorded]:
        return records.listed(
            self.cluster, self.cluster.namespace if self.settings.namespace or self.context.policy.has_plan else None
        )

    def keeps_a_workload_of(self, live: Version) -> bool:
        assert self._preview
        running = {ref for ref, m in self._release.manifests(self._release.live()).items() if pod_template(m)}
        return not running or not running.isdisjoint(self._release.manifests(self._preview.model))

    def settle(self) -> None:
        self._operator.settle()

    def live(self) -> Version | None:
        revisions = self._release.revisions()
        self._newest_seen = max((revision.number for revision in revisions if not revision.is_stand_in), default=0)
        self._found = None
        if not revisions and self._chart:
            wanted = {ref: part.manifest for ref, part in self._release.placed(self._chart.parts).items()}
            self._found = adoption.as_revision(self._release, wanted)
        revision = self._found or in_place(revisions)
        return self._version_of(revision) if revision else None

    def restore_point(self, live: Version) -> Version | None:
        if self._found:
            stored = self._release.add(self._found.payload)
            self._found, self._preview, self._newest_seen = None, None, stored.number
            return stored.version()
        seen, revisions = self.observe(live), self._release.revisions()
        if seen.state is State.HEALTHY or (revision := with_id(revisions, live)) is None:
            return live
        earlier = baselines.serving(self._release, revision) or baselines.since_deployed(revisions)[0]
        return self._version_of(earlier)

    def preflight(self) -> Sequence[Finding]:
        assert self._chart
        if self._preview:  # an earlier step may have brought new kinds since
            self.cluster.rediscover()
        revisions, live = self._release.revisions(), self._release.live()
        if live and self._has_this_input(live) and self._chart.digest_tells_all and not self._insists:
            self._preview = self._examine(live)
            if not self._preview.drifted:
                self._preview.findings = [finding for change in self._preview.crds for finding in change.findings]
                return [*self._pending(), *self._preview.findings]
        to_come = self.context.policy.follows or bool(self._chart.crds)
        self._preview = self._examine(dry_run(self._chart, self._helm, revisions, kinds_to_come=to_come))
        return [*self._pending(), *self._preview.findings]

    def diff(self) -> Diff:
        if self._preview is None:
            self.preflight()
        assert self._preview
        preview, live = self._preview, self._release.live()
        headline = diff_lines.headline(self._name, live, preview.model)
        if not self._is_in_place(preview):
            return Diff(True, [headline, *preview.lines, *preview.hook_lines])
        if preview.crds:
            return Diff(True, [headline, *preview.lines])
        recorded = live and self._has_this_input(live)
        return Diff(not recorded, [] if recorded else [f"~ release {self._name} (taken over as it is)"])

    def apply(self) -> Version:
        assert self._chart
        self._operator.require_unchanged_since(self._newest_seen)
        preview = self._look_again() if self._clear_the_way() or self._preview is None else self._preview
        self.monitor.begin([*preview.crds, *preview.changes])
        diff_lines.Lines.for_upgrade(self._release, preview.model).fields.remember()
        noted = self.context.journal.noted
        changed = [
            c.ref.name
            for c in (*preview.crds, *preview.changes)
            if c.ref.kind == crds.CRD and c.action is not Action.NONE
        ]
        self._definitions = sorted({*changed, *(HelmData.of(noted).definitions if noted else ())})
        if preview.crds:
            crds.apply(preview.crds, self.cluster, self.monitor)
            preview = self._look_again()  # only now can Helm and the server judge objects of their kinds
        self._preview = None
        for line in preview.restarts.unproven:
            self.monitor.unproven(line)
        upgrade = Upgrade(self._release, self._helm, self._operator, self._chart)
        if self._is_in_place(preview) and not upgrade.has_begun and (live := self._release.live()):
            return live.version(self._chart.digest, definitions=self._definitions)
        return upgrade.carry_out(preview, self._definitions)

    def observe(self, version: Version) -> Observation:
        return self._observer.observe(version, self._found)

    def outside_changes(self, version: Version) -> Sequence[str]:
        applier = Applier(self.monitor, self.settings, self._release.owner, kind_of, {})
        return list(outside.changes(version, self._release, applier))

    def signals(self, version: Version) -> Sequence[Signal]:
        return self._observer.signals(version)

    def run_chart_tests(self, names: Collection[str]) -> Sequence[str]:
        return chart_tests.run(self._release, Monitor(self.cluster, (), kind_of), names)

    def commit(self, version: Version) -> None:
        self._operator.forget()
        self.context.journal.remember(ADOPTED, None)
        self._remover.claim()
        self.monitor.remove_failed_pods()
        if HelmData.of(version).awaits_work and (live := self._release.live()) and live.notes:
            self._release.manifests_of_hooks(live.hooks)  # reading them masks the Secrets among them
            self.context.details["notes"] = live.notes
            self.context.say(f"the chart's notes:\n{live.notes}")

    def preflight_rollback(self, to: Version) -> Sequence[Finding]:
        _ = self._helm.program
        if with_id(self._release.revisions(), to):
            return self._pending()
        advice = "Deploy that version's chart and values instead"
        return [*self._pending(), Finding("pruned", f"Helm's history no longer has {to.label}. {advice}")]

    def diff_rollback(self, to: Version) -> Sequence[str]:
        return self._rollback.diff(to)

    def roll_back(self, failed: Version | None, to: Version) -> Version:
        self._operator.require_unchanged_since(self._newest_seen, failed, to)
        self._clear_the_way()
        return self._rollback.carry_out(to)

    def withdraw(self, version: Version | None) -> None:
        self._operator.require_unchanged_since(self._newest_seen, version)
        self._clear_the_way()
        self._remover.withdraw(spared=self.context.journal.memo.get(ADOPTED, ()))

    def irreversible(self, version: Version | None) -> Sequence[str]:
        names = HelmData.of(version).definitions if version else self._definitions
        kept = [definitions.not_undone(Ref("apiextensions.k8s.io", crds.CRD, "", name)) for name in names]
        return [*(self._observer.work_done(version) if version else ()), *kept]

    def leftovers(self, live: Version | None, earlier: Sequence[Version]) -> Sequence[Leftover]:
        return self._remover.leftovers(
            earlier, self._preview if live is None and self._preview and not self._is_in_place(self._preview) else None
        )

    def remove(self, leftover: Leftover) -> None:
        delete_all([self._remover.prunable[leftover.id]], self.cluster)

    def doomed(self) -> Sequence[str]:
        if (pending := self._pending()) and not self.context.allows(pending[0].guard):
            raise Refused(pending[0].guard, f"{pending[0].message}\nTo go ahead: --allow {pending[0].guard}")
        self._to_destroy = self._remover.destroyable()
        release = [f"release {self._name}"] if self._release.revisions() else []
        return [*release, *(str(Ref.of(i)) for i in self._to_destroy)]

    def destroy(self) -> None:
        self._operator.settle()
        self._remover.destroy(self._to_destroy)

    def _examine(self, model: Revision) -> Preview:
        assert self._chart
        return Examiner(self._release, self.monitor, self._helm, self.settings, model, self._found).examine(self._chart)

    def _look_again(self) -> Preview:
        """A preflight after the engine's last, whose guards therefore have to be enforced here."""
        for finding in self.preflight():
            if not (finding.warning or finding.pending or self.context.allows(finding.guard)):
                raise Refused(finding.guard, finding.message, retryable=finding.retryable)
        assert self._preview
        return self._preview

    def _version_of(self, revision: Revision) -> Version:
        inputs = (HelmData.of(version).input for version in self.context.journal.versions if version.id == revision.id)
        version = revision.version(next(filter(None, inputs), None))
        return replace(version, label="what kubectl deployed") if revision is self._found else version

    def _has_this_input(self, revision: Revision) -> bool:
        """Not by what it renders to, which may have a random password or the revision's number in it."""
        assert self._chart
        return revision.status == "deployed" and HelmData.of(self._version_of(revision)).input == self._chart.digest

    def _is_in_place(self, preview: Preview) -> bool:
        live = self._release.live()
        same = live is not None and live.status == "deployed" and self._release.same_content(live, preview.model)
        return same and not (preview.drifted or preview.replaced or self._insists)

    @property
    def _insists(self) -> bool:
        return self.context.policy.force or self.context.policy.when == "always"

    def _pending(self) -> list[Finding]:
        newest = self._release.newest()
        theirs = newest and newest.is_pending and not self._operator.wrote(newest)
        return [pending_finding(newest, self.cluster.api.now())] if newest and theirs else []

    def _clear_the_way(self) -> bool:
        """End a revision that Helm would stumble over. True if there was one."""
        self._operator.settle(wait=False)
        newest = self._release.newest()
        if newest and newest.is_pending:
            if not self.context.allows("pending-release"):
                raise Refused("pending-release", self._pending()[0].message, retryable=True)
            self._operator.close(newest, "deployer was told that its Helm is dead")
        elif newest and newest.status == "failed" and self._release.live() is None:
            self._release.amend(newest, "uninstalled")  # or else Helm would skip the hooks of an install
        else:
            return False
        return True

    @cached_property
    def _name(self) -> str:
        name = self.settings.release or self.context.plan
        self.context.sources.require_known(name)
        try:
            return release_name(name)
        except ValueError as error:
            hint = None if self.settings.release else "Give the step a `release`"
            raise Invalid(Problem(f"`{name}` cannot name a Helm release: {error}", hint=hint)) from None

    @cached_property
    def cluster(self) -> Cluster:
        return Cluster(with_helm_defaults(self.settings), self.context)

    @cached_property
    def _helm(self) -> Helm:
        return Helm(self.settings.binary, self.context, self.cluster.api)

    @cached_property
    def _release(self) -> Release:
        return Release(self.cluster, self._name)

    @cached_property
    def _operator(self) -> Operator:
        return Operator(self._release, self._helm, self.monitor, hooks_wait=self.settings.post_hooks == "when-ready")

    @cached_property
    def _rollback(self) -> Rollback:
        restarts = self.settings.restart_on_config_change
        return Rollback(self._release, self._helm, self._operator, self.monitor, restarts=restarts)

    @cached_property
    def _observer(self) -> Observer:
        return Observer(self._release, self.monitor)

    @cached_property
    def _remover(self) -> Remover:
        return Remover(self._release, self._helm, self.monitor, self._operator.hooks)
