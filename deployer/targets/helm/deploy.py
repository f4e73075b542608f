"""Deploying one chart: the preflight, the diff, and the apply that follows them."""

from collections.abc import Sequence
from functools import partial

from deployer import parallel
from deployer.contracts.values import Diff, Finding, Version
from deployer.errors import Refused
from deployer.kube.delivery.canary.stage import Stage, Staging
from deployer.kube.health.monitor import Monitor
from deployer.kube.kinds.base import Action, Change
from deployer.targets.helm import adoption, crds, diff_lines
from deployer.targets.helm.binary import Helm
from deployer.targets.helm.canaries import HelmCanaries
from deployer.targets.helm.charts import Chart
from deployer.targets.helm.dry_run import dry_run
from deployer.targets.helm.operations import Operator
from deployer.targets.helm.preview import Preview, Previewer
from deployer.targets.helm.release import Release
from deployer.targets.helm.revisions import Revision
from deployer.targets.helm.settings import HelmSettings
from deployer.targets.helm.upgrade import Upgrade
from deployer.targets.helm.versions import HelmData, amended


class Deploy:
    def __init__(
        self,
        chart: Chart,
        settings: HelmSettings,
        release: Release,
        helm: Helm,
        operator: Operator,
        monitor: Monitor,
        canaries: HelmCanaries,
    ) -> None:
        self.unreleased: Revision | None = None  # what kubectl deployed, while there is no release
        self.definitions: Sequence[str] = ()  # those that were installed or widened
        self._preview: Preview | None = None  # by the last preflight
        self._staging = Staging()  # for that preview
        self._runs_hooks = False  # by the last diff
        self._canaries = canaries
        self._chart = chart
        self._settings = settings
        self._release = release
        self._helm = helm
        self._operator = operator
        self._monitor = monitor
        self._context = release.context

    @property
    def preview(self) -> Preview:
        return self._preview or self._look()

    @property
    def coming(self) -> Preview | None:
        """The last preflight's preview, if Helm has to make a revision for it."""
        return self._preview if self._preview and not self._is_in_place(self._preview) else None

    def find_unreleased(self, revisions: Sequence[Revision]) -> None:
        parts = {} if revisions else self._release.placed(self._chart.parts)
        self.unreleased = adoption.as_revision(self._release, {ref: part.manifest for ref, part in parts.items()})

    def store_unreleased(self, revision: Revision) -> Revision:
        self.unreleased = self._preview = None
        return self._release.add(revision.payload)

    def preflight(self) -> list[Finding]:
        with self._release.one_look():
            return [*self._operator.pending(), *self._look().findings]

    def diff(self) -> Diff:
        preview, live = self.preview, self._release.live()
        headline = diff_lines.headline(self._release.name, live, preview.model)
        self._runs_hooks = not self._is_in_place(preview)
        if self._runs_hooks:
            return Diff(True, [headline, *preview.lines, *preview.hook_lines, *self._staging.lines])
        if preview.crds:
            return Diff(True, [headline, *preview.lines])
        if live and self._has_this_input(live):
            return Diff(False)
        return Diff(True, [f"~ release {self._release.name} (taken over as it is)"])

    def planned(self) -> tuple[Sequence[Change], Sequence[Stage]] | None:
        if (preview := self._preview) is None:
            return None
        events = [f"{when}-{preview.model.operation}" for when in ("pre", "post") if self._runs_hooks]
        hooks = self._release.hook_objects(preview.model, *events).values()
        made = [Change(manifest, None, Action.CREATE) for manifest in hooks]
        return [*preview.crds, *preview.changes, *made], self._staging.stages

    def apply(self) -> Version:
        preview = self._look_again() if self._operator.clear_the_way() or self._preview is None else self._preview
        changes, noted = [*preview.crds, *preview.changes], self._context.journal.noted
        live = self._release.live()
        self._monitor.begin(changes, more=bool(live and not self._release.same_content(live, preview.model)))
        diff_lines.Lines.for_upgrade(self._release, preview.model).fields.remember()
        if not any(stage.is_hold for stage in self._staging.stages) or (noted and not HelmData.of(noted).stages):
            preview = self._define(preview, HelmData.of(noted).definitions if noted else ())
        self._preview = None
        for line in preview.restarts.unproven:
            self._monitor.unproven(line)
        if noted and self._canaries.is_outdated(noted):
            noted = None
        if noted is None:
            self._canaries.make_way()
            self._canaries.runner.retreat()
            if self._staging.stages:
                data = HelmData(0, self._chart.digest, definitions=tuple(self.definitions))
                noted = self._canaries.version_for(preview.model, self._staging, data)
            elif self._settings.canary:
                self._context.say("no canaries: no running workload that can have them gets new pods")
        if noted and HelmData.of(noted).beside and not self._canaries.advance(noted, preview.model):
            return noted
        return self._upgrade(preview)

    def promote(self, version: Version) -> Version:
        data = HelmData.of(version)
        version = amended(version, stages=data.stages[1:], closing=None if data.stages[1:] else data.stages[0])
        if not self._canaries.advance(version, None):
            return version
        preview = self._define(self._look_again(), data.definitions)
        self._preview = None
        return self._upgrade(preview)

    def _define(self, preview: Preview, earlier: Sequence[str]) -> Preview:
        """Apply `crds/`. Only then can Helm and the server judge objects of their kinds."""
        self.definitions = sorted({*crds.widened_by([*preview.crds, *preview.changes]), *earlier})
        if not preview.crds:
            return preview
        crds.apply(preview.crds, self._release.cluster, self._monitor)
        return self._look_again()

    def _upgrade(self, preview: Preview) -> Version:
        upgrade = Upgrade(self._release, self._helm, self._operator, self._chart)
        if self._is_in_place(preview) and not upgrade.has_begun and (live := self._release.live()):
            version = live.version(self._chart.digest, definitions=self.definitions)
        else:
            version = upgrade.carry_out(preview, self.definitions, self._canaries.hooks.done)
        self._canaries.runner.hand_over(self._release.manifests(preview.model).values(), promoted=True)
        return version

    def _look(self) -> Preview:
        if self._preview:  # an earlier step may have brought new kinds since
            self._release.cluster.rediscover()
        revisions, live = self._release.revisions(), self._release.live()
        if live and self._has_this_input(live) and self._chart.digest_tells_all and not self._insists:
            self._preview = self._examine(live)
            if not self._preview.drifted:
                self._preview.findings = [finding for change in self._preview.crds for finding in change.findings]
                return self._preview
        to_come = self._context.policy.follows or bool(self._chart.crds)
        parallel.Task(lambda: self._helm.major)  # known by the time that the upgrade needs it
        ask_helm = partial(dry_run, self._chart, self._helm, revisions, kinds_to_come=to_come)
        self._preview = self._examine(ask_helm(validate=False))
        if not (to_come or self._preview.is_accepted):
            ask_helm(validate=True)  # raises what Helm has against it
        return self._preview

    def _look_again(self) -> Preview:
        """A preflight after the engine's last, whose guards therefore have to be enforced here."""
        for finding in self.preflight():
            if not (finding.warning or self._context.allows(finding.guard)):
                raise Refused(finding.guard, finding.message, retryable=finding.retryable)
        return self.preview

    def _examine(self, model: Revision) -> Preview:
        previewer = Previewer(self._release, self._monitor, self._helm, self._settings, model, self.unreleased)
        preview = previewer.examine(self._chart)
        self._staging = self._canaries.plan(preview, self.unreleased)
        preview.findings += self._staging.findings
        return preview

    def _has_this_input(self, revision: Revision) -> bool:
        """Not by what it renders to, which may have a random password or the revision's number in it."""
        made_from = HelmData.of(self._release.version_of(revision)).input
        return revision.status == "deployed" and made_from == self._chart.digest

    def _is_in_place(self, preview: Preview) -> bool:
        live = self._release.live()
        same = live is not None and live.status == "deployed" and self._release.same_content(live, preview.model)
        return same and not (preview.drifted or preview.replaced or self._insists)

    @property
    def _insists(self) -> bool:
        return self._context.policy.force or self._context.policy.when == "always"
