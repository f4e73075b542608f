"""The `helm` target."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from deployer.caching import cached_property
from deployer.contracts.protocols import Canaries, Destroys, Prunes
from deployer.contracts.store import LocalStore, Location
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
from deployer.kube.delivery import additions, preflight
from deployer.kube.delivery.applier import Applier
from deployer.kube.delivery.bundles import Bundles, LocalBundles
from deployer.kube.delivery.canary.stage import Stage
from deployer.kube.health.monitor import Monitor
from deployer.kube.kinds import definitions
from deployer.kube.kinds.base import Change
from deployer.kube.kinds.catalog import kind_of
from deployer.kube.objects.model import Object, Ref, pod_template
from deployer.kube.pruning.removal import Adoptions, delete_all
from deployer.kube.target import ClusterTarget
from deployer.targets.helm import (
    baselines,
    chart_files,
    chart_tests,
    charts,
    crds,
    installed,
    outside,
    records,
)
from deployer.targets.helm.binary import Helm, with_helm_defaults
from deployer.targets.helm.canaries import HelmCanaries
from deployer.targets.helm.deploy import Deploy
from deployer.targets.helm.observing import Observer
from deployer.targets.helm.operations import Operator
from deployer.targets.helm.release import Release
from deployer.targets.helm.removal import Remover
from deployer.targets.helm.revisions import Revision, in_place, with_id
from deployer.targets.helm.rollback import Rollback
from deployer.targets.helm.settings import HelmSettings, release_name
from deployer.targets.helm.versions import HelmData

GUARDS = {
    **{name: risk for name, risk in preflight.GUARDS.items() if name != "other-namespace"},
    "pending-release": "marks a revision as failed while someone's Helm may still be working on it",
}


class HelmTarget(ClusterTarget[HelmSettings], Canaries, Prunes, Destroys):
    settings_type = HelmSettings
    guards = GUARDS

    _chart: charts.Chart | None = None
    _newest_seen = 0  # the revision that was the newest when the command began
    _to_destroy: Sequence[Object] = ()  # what was shown for consent, and so all that `destroy` deletes

    @classmethod
    def settings_for_name(cls, name: str, namespace: str | None) -> HelmSettings:
        return HelmSettings.model_construct(chart="", release=name, namespace=namespace)

    @classmethod
    def recognise(cls, path: Path) -> dict[str, Any] | None:
        return chart_files.recognise(path)

    def adopt(self, recognised: Mapping[str, Any]) -> Adopted | None:
        return installed.adopt(recognised["chart"], self.cluster, self.settings)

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
        return Location(self._key, label, store, self._name, namespace)

    def records(self) -> Sequence[Recorded]:
        only_here = self.settings.namespace or self.context.policy.has_plan
        return records.listed(self.cluster, self.cluster.namespace if only_here else None)

    def keeps_a_workload_of(self, live: Version) -> bool:
        running = {ref for ref, m in self._release.manifests(self._release.live()).items() if pod_template(m)}
        return not running or not running.isdisjoint(self._release.manifests(self._deploy.preview.model))

    def settle(self) -> None:
        self._operator.settle()

    def live(self) -> Version | None:
        revisions = self._release.revisions()
        self._newest_seen = max((revision.number for revision in revisions if not revision.is_stand_in), default=0)
        if self._chart:
            self._deploy.find_unreleased(revisions)
        if self._unreleased:
            return replace(self._unreleased.version(), label="what kubectl deployed")
        revision = in_place(revisions)
        return self._canaries.waiting(revision) or (self._release.version_of(revision) if revision else None)

    def restore_point(self, live: Version) -> Version | None:
        if self._unreleased:
            stored = self._deploy.store_unreleased(self._unreleased)
            self._newest_seen = stored.number
            return stored.version()
        if HelmData.of(live).beside and (stable := self._release.live()):
            live = self._release.version_of(stable)
        seen, revisions = self.observe(live), self._release.revisions()
        if seen.state is State.HEALTHY or (revision := with_id(revisions, live)) is None:
            return live
        earlier = baselines.serving(self._release, revision) or baselines.since_deployed(revisions)[0]
        return self._release.version_of(earlier)

    def preflight(self) -> Sequence[Finding]:
        return self._deploy.preflight()

    def diff(self) -> Diff:
        with self._release.one_look():
            return self._deploy.diff()

    def planned(self) -> tuple[Sequence[Change], Sequence[Stage]] | None:
        return self._deploy.planned() if self._chart else None

    def apply(self) -> Version:
        self._operator.require_unchanged_since(self._newest_seen)
        return self._deploy.apply()

    def promote(self, version: Version) -> Version:
        self._operator.require_unchanged_since(self._newest_seen)
        return self._deploy.promote(version) if HelmData.of(version).stages else version

    def observe(self, version: Version) -> Observation:
        if HelmData.of(version).beside:
            return self._canaries.observe(version)
        return self._observer.observe(version, self._unreleased)

    def outside_changes(self, version: Version) -> Sequence[str]:
        applier = Applier(self.monitor, self.settings, self._release.owner, kind_of, {})
        return list(outside.changes(version, self._release, applier))

    def remove_additions(self, version: Version) -> None:
        additions.remove(self.cluster, self._release.manifests(self._release.live()), manager="helm")

    def signals(self, version: Version) -> Sequence[Signal]:
        return (self._canaries if HelmData.of(version).beside else self._observer).signals(version)

    def run_chart_tests(self, names: Collection[str]) -> Sequence[str]:
        return chart_tests.run(self._release, Monitor(self.cluster, (), kind_of), names)

    def commit(self, version: Version) -> None:
        self._canaries.remove()
        self._operator.forget()
        self._remover.claim()
        self.monitor.remove_failed_pods()
        if not (HelmData.of(version).awaits_work and (live := self._release.live())):
            return
        Adoptions(self.context).keep_only(self._release.manifests(live))
        if live.notes:
            self._release.manifests_of_hooks(live.hooks)  # reading them masks the Secrets among them
            self.context.details["notes"] = live.notes
            self.context.say(f"the chart's notes:\n{live.notes}")

    def preflight_rollback(self, to: Version) -> Sequence[Finding]:
        _ = self._helm.program
        if with_id(self._release.revisions(), to):
            return self._operator.pending()
        advice = "Deploy that version's chart and values instead"
        return [*self._operator.pending(), Finding("pruned", f"Helm's history no longer has {to.label}. {advice}")]

    def diff_rollback(self, to: Version) -> Sequence[str]:
        return self._rollback.diff(to)

    def roll_back(self, failed: Version | None, to: Version) -> Version:
        self._operator.require_unchanged_since(self._newest_seen, failed, to)
        self._operator.clear_the_way()
        drifted = failed is not None and failed.id == to.id and bool(self.outside_changes(to))
        self._canaries.make_way()
        restored = self._rollback.carry_out(to, drifted=drifted)
        self._canaries.runner.hand_over(self._release.manifests(self._release.live()).values(), promoted=False)
        return restored

    def withdraw(self, version: Version | None) -> None:
        self._operator.require_unchanged_since(self._newest_seen, version)
        self._operator.clear_the_way()
        self._canaries.remove()
        self._remover.withdraw(spared=Adoptions(self.context).refs)

    def irreversible(self, version: Version | None) -> Sequence[str]:
        names = HelmData.of(version).definitions if version else self._deploy.definitions if self._chart else ()
        kept = [definitions.not_undone(Ref("apiextensions.k8s.io", crds.CRD, "", name)) for name in names]
        work = [*self._canaries.work_done(), *(self._observer.work_done(version) if version else ())]
        return [*dict.fromkeys(work), *kept]

    def leftovers(self, live: Version | None, earlier: Sequence[Version]) -> Sequence[Leftover]:
        return self._remover.leftovers(earlier, self._deploy.coming if live is None and self._chart else None)

    def remove(self, leftover: Leftover) -> None:
        delete_all([self._remover.prunable[leftover.id]], self.cluster)

    def doomed(self) -> Sequence[str]:
        if (pending := self._operator.pending()) and not self.context.allows(pending[0].guard):
            raise Refused(pending[0].guard, f"{pending[0].message}\nTo go ahead: --allow {pending[0].guard}")
        self._to_destroy = self._remover.destroyable()
        release = [f"release {self._name}"] if self._release.revisions() else []
        return [*release, *(str(Ref.of(i)) for i in self._to_destroy)]

    def destroy(self) -> None:
        self._operator.settle()
        self._canaries.remove()
        self._remover.destroy(self._to_destroy)

    @property
    def _unreleased(self) -> Revision | None:
        return self._deploy.unreleased if self._chart else None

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
    def _deploy(self) -> Deploy:
        assert self._chart
        return Deploy(
            self._chart, self.settings, self._release, self._helm, self._operator, self.monitor, self._canaries
        )

    @cached_property
    def _key(self) -> str:
        return f"helm {self.cluster.connection.server} {self.cluster.namespace} {self._name}"

    @cached_property
    def _canaries(self) -> HelmCanaries:
        name, local = records.store_name(self._name), self.context.policy.local_state
        kept = LocalBundles(self.cluster, name, LocalStore(self._key).folder) if local else Bundles(self.cluster, name)
        applier = Applier(self.monitor, self.settings, self._release.owner, kind_of, {})
        return HelmCanaries(self._release, self._operator, applier, kept)

    @cached_property
    def _rollback(self) -> Rollback:
        restarts = self.settings.restart_on_config_change
        applier = Applier(self.monitor, self.settings, self._release.owner, kind_of, {})
        return Rollback(self._release, self._helm, self._operator, self.monitor, applier, restarts=restarts)

    @cached_property
    def _observer(self) -> Observer:
        return Observer(self._release, self.monitor)

    @cached_property
    def _remover(self) -> Remover:
        return Remover(self._release, self._helm, self.monitor, self._operator.hooks)
