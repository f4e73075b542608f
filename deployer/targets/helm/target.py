"""The `helm` target.

A version's data has its `revision`, the digest of its `input` if deployer made it, and `awaits_work` if
the Jobs among its objects were started by it.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from deployer.contracts.protocols import Destroys, Prunes
from deployer.contracts.store import Location
from deployer.contracts.values import Diff, Finding, Leftover, Observation, Rendered, Signal, State, Version
from deployer.errors import Invalid, Problem, Refused
from deployer.kube.client.cluster import Cluster
from deployer.kube.client.store import ClusterStore, state_name
from deployer.kube.delivery import preflight
from deployer.kube.objects.model import Object, Ref
from deployer.kube.pruning.removal import delete_all
from deployer.kube.target import ClusterTarget
from deployer.targets.helm import adoption, baselines, charts
from deployer.targets.helm.binary import Helm, with_helm_defaults
from deployer.targets.helm.observing import Observer, pending_finding
from deployer.targets.helm.operations import Operator
from deployer.targets.helm.preview import Examiner, Preview, dry_run
from deployer.targets.helm.release import Release
from deployer.targets.helm.removal import Remover
from deployer.targets.helm.revisions import Revision, in_place, with_id
from deployer.targets.helm.rollout import ADOPTED, Rollout
from deployer.targets.helm.settings import HelmSettings, release_name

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
    _doomed: Sequence[Object] = ()  # what was shown for consent, and so all that `destroy` deletes

    @classmethod
    def settings_for_name(cls, name: str, namespace: str | None) -> HelmSettings:
        return HelmSettings.model_construct(chart="", release=name, namespace=namespace)

    @classmethod
    def recognise(cls, path: Path) -> dict[str, Any] | None:
        return charts.recognise(path)

    def render(self) -> Rendered:
        self._chart = charts.Chart(self.settings, self.context, self._name)
        return self._chart.render()

    def locate(self) -> Location:
        server, namespace = self.cluster.connection.server, self.cluster.namespace
        home = Ref("", "Namespace", "", namespace).stub("v1")
        creates = self.settings.create_namespace and self._chart is not None
        store = ClusterStore(self.cluster, state_name("helm", "release", self._name), lambda: home if creates else None)
        label = f"the release {self._name} in the namespace {namespace} at {server}"
        return Location(f"helm {server} {namespace} {self._name}", label, store)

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
        revisions, live = self._release.revisions(), self._release.live()
        if live and self._has_this_input(live) and not self._insists:
            self._preview = self._examine(live)
            if not self._preview.drifted:
                self._preview.findings = []
                return self._pending()
        model = dry_run(self._chart, self._helm, revisions, more_to_come=self.context.policy.follows)
        self._preview = self._examine(model)
        return [*self._pending(), *self._preview.findings]

    def diff(self) -> Diff:
        if self._preview is None:
            self.preflight()
        assert self._preview
        model, live = self._preview.model, self._release.live()
        if self._is_in_place(self._preview):
            recorded = live and self._has_this_input(live)
            return Diff(not recorded, [] if recorded else [f"~ release {self._name} (taken over as it is)"])
        charts_said = " -> ".join(dict.fromkeys(r.chart for r in (live, model) if r and r.payload.get("chart")))
        hooks = [h for when in ("pre", "post") for h in model.hooks_for(f"{when}-{model.operation}") if h.is_work]
        head = f"{'~' if live else '+'} release {self._name}" + f" ({charts_said})" * bool(charts_said)
        return Diff(True, [head, *self._preview.lines, *(f"+ {hook} (a hook that runs)" for hook in hooks)])

    def apply(self) -> Version:
        assert self._chart
        self._rollout.require_unchanged_since(self._newest_seen)
        if self._clear_the_way() or self._preview is None:
            self.preflight()
        assert self._preview
        preview, self._preview = self._preview, None
        resumes = self._operator.has_begun(self._rollout.upgrade_key(self._chart))
        if self._is_in_place(preview) and not resumes and (live := self._release.live()):
            return live.version(input=self._chart.digest)
        return self._rollout.upgrade(self._chart, preview)

    def observe(self, version: Version) -> Observation:
        return self._observer.observe(version, self._found)

    def signals(self, version: Version) -> Sequence[Signal]:
        return self._observer.signals(version)

    def commit(self, version: Version) -> None:
        self._operator.forget()
        self.context.journal.remember(ADOPTED, None)
        self._remover.claim()
        self.monitor.remove_failed_pods()

    def preflight_rollback(self, to: Version) -> Sequence[Finding]:
        _ = self._helm.program
        gone = with_id(self._release.revisions(), to) is None
        advice = "Deploy that version's chart and values instead"
        return [*self._pending(), *[Finding("pruned", f"Helm's history no longer has {to.label}. {advice}")] * gone]

    def roll_back(self, failed: Version | None, to: Version) -> Version:
        self._rollout.require_unchanged_since(self._newest_seen, failed, to)
        self._clear_the_way()
        return self._rollout.roll_back(to)

    def withdraw(self, version: Version | None) -> None:
        self._rollout.require_unchanged_since(self._newest_seen, version)
        self._clear_the_way()
        self._remover.withdraw(spared=self.context.journal.memo.get(ADOPTED, ()))

    def irreversible(self, version: Version | None) -> Sequence[str]:
        return self._observer.work_done(version) if version else ()

    def leftovers(self, live: Version | None, earlier: Sequence[Version]) -> Sequence[Leftover]:
        return self._remover.leftovers(earlier)

    def remove(self, leftover: Leftover) -> None:
        delete_all([self._remover.prunable[leftover.id]], self.cluster)

    def doomed(self) -> Sequence[str]:
        if (pending := self._pending()) and not self.context.allows(pending[0].guard):
            raise Refused(pending[0].guard, f"{pending[0].message}\nTo go ahead: --allow {pending[0].guard}")
        self._doomed = self._remover.destroyable()
        return [*[f"release {self._name}"] * bool(self._release.revisions()), *(str(Ref.of(i)) for i in self._doomed)]

    def destroy(self) -> None:
        self._operator.settle()
        self._remover.destroy(self._doomed)

    def _examine(self, model: Revision) -> Preview:
        return Examiner(self._release, self.monitor, self._helm, model, self._found).examine()

    def _version_of(self, revision: Revision) -> Version:
        inputs = [v.data["input"] for v in self.context.journal.versions if v.id == revision.id and "input" in v.data]
        version = revision.version(input=inputs[0]) if inputs else revision.version()
        return replace(version, label="what kubectl deployed") if revision is self._found else version

    def _has_this_input(self, revision: Revision) -> bool:
        """Not by what it renders to, which may have a random password or the revision's number in it."""
        assert self._chart
        return revision.status == "deployed" and self._version_of(revision).data.get("input") == self._chart.digest

    def _is_in_place(self, preview: Preview) -> bool:
        live = self._release.live()
        same = live is not None and live.status == "deployed" and live.id == preview.model.id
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
        return Helm(self.settings.binary, self.context, self.cluster.connection)

    @cached_property
    def _release(self) -> Release:
        return Release(self.cluster, self._name)

    @cached_property
    def _operator(self) -> Operator:
        return Operator(self._release, self._helm, self.monitor, hooks_wait=self.settings.post_hooks == "when-ready")

    @cached_property
    def _rollout(self) -> Rollout:
        return Rollout(self._release, self._helm, self._operator)

    @cached_property
    def _observer(self) -> Observer:
        return Observer(self._release, self.monitor)

    @cached_property
    def _remover(self) -> Remover:
        return Remover(self._release, self._helm, self.monitor, self._operator.hooks)
