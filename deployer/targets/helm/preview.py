"""What an upgrade would do to each object, and what speaks against it. Nothing here writes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from deployer import parallel
from deployer.contracts.values import Finding
from deployer.kube.delivery import diffs, drift, refusals, restarts
from deployer.kube.delivery.applier import Applier
from deployer.kube.delivery.canary.edits import Edits
from deployer.kube.health.monitor import Monitor
from deployer.kube.kinds import jobs
from deployer.kube.kinds.base import Action, Change
from deployer.kube.kinds.catalog import kind_of
from deployer.kube.objects import order
from deployer.kube.objects.field_sets import Path
from deployer.kube.objects.manifests import hide_secret
from deployer.kube.objects.model import Object, Ref, annotation, entries, is_built_in
from deployer.kube.objects.ownership import HELM_RELEASE, Owner, is_by_hand
from deployer.kube.objects.references import CONFIG
from deployer.kube.objects.traits import asks_to_stay, holds_data, is_one_off
from deployer.targets.helm import baselines, crds, diff_lines, server_side
from deployer.targets.helm.binary import Helm
from deployer.targets.helm.charts import Chart
from deployer.targets.helm.post_renderer import annotated
from deployer.targets.helm.release import Release
from deployer.targets.helm.restarts import Restarts
from deployer.targets.helm.revisions import Revision, in_place
from deployer.targets.helm.settings import HelmSettings


@dataclass
class Preview:
    model: Revision  # the revision that Helm would make, or the live one if it has this input
    restarts: Restarts
    crds: list[Change] = field(default_factory=list)  # those of `crds/` that are to be applied
    changes: list[Change] = field(default_factory=list)  # one for each object of the model
    findings: list[Finding] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    hook_lines: list[str] = field(default_factory=list)
    replaced: list[Object] = field(default_factory=list)  # live objects that must go before Helm can apply
    blocked: list[tuple[Object, Sequence[Path]]] = field(default_factory=list)  # and those with fields that must
    adopted: list[Ref] = field(default_factory=list)  # objects that exist, and are not the release's
    dropped: list[Ref] = field(default_factory=list)  # objects of the release that the chart no longer has
    forces: bool = False  # some field has another manager
    drifted: bool = False  # the objects are not as the live revision has them

    @property
    def is_accepted(self) -> bool:
        """The server's dry run has taken each object that changes, as it is."""
        return not self.blocked and all(change.result for change in self.changes if change.action is not Action.NONE)


class Previewer:
    """Compares one model with the cluster."""

    def __init__(
        self,
        release: Release,
        monitor: Monitor,
        helm: Helm,
        settings: HelmSettings,
        model: Revision,
        unreleased: Revision | None,
    ) -> None:
        self._release = release
        self._helm = helm
        self._context = context = release.context
        self._as_found = unreleased is not None
        revisions = [unreleased] if unreleased else release.revisions()
        self._live = in_place(revisions)
        self._layers = baselines.since_deployed(revisions)
        layers, self._wanted = list(map(release.parts, self._layers)), release.manifests(model)
        known = {ref: part.manifest for layer in layers for ref, part in layer.items()}
        self._found = Edits(release.cluster).each_unedited(release.cluster.fetch({**known, **self._wanted}.values()))
        self._before = {ref: part.manifest for ref, part in baselines.present(layers, self._found).items()}
        for item in self._found.values():
            hide_secret(item, context.hide)
        self._stale = baselines.not_rolled_back(release, self._live)
        self._preview = Preview(model, Restarts(settings.restart_on_config_change, model.number))
        if not model.is_stored:
            self._plan_restarts()
        self._redefined: set[tuple[str, str]] = set()
        self._applier = Applier(monitor, settings, release.owner, kind_of, self._wanted)

    def examine(self, chart: Chart) -> Preview:
        preview, release = self._preview, self._release
        lines = diff_lines.Lines.for_upgrade(release, preview.model)
        in_crds = {ref: part.manifest for ref, part in release.placed(chart.crds).items() if ref not in self._wanted}
        preview.crds = crds.plan(in_crds, self._applier, only_missing=preview.model.is_stored)
        for change in preview.crds:
            preview.findings += change.findings
            before, after = (change.live, change.result) if change.result else (None, change.manifest)
            preview.lines += lines.of_object("in crds/", before, after, exists=bool(change.live))
        own = [Change(m, None, Action.UPDATE) for ref, m in self._wanted.items() if m != self._before.get(ref)]
        self._redefined = crds.defined_by([*preview.crds, *own])
        for change, before, after in parallel.each(self._examine, self._wanted):
            preview.changes.append(change)
            preview.findings += change.findings
            if change.action is not Action.NONE:
                preview.lines += lines.of_object(change.remark, before, after, exists=bool(change.live))
        for ref in sorted(self._stale.keys() & baselines.hook_config(release, preview.model).keys()):
            preview.lines.append(f"~ {ref} (a hook that `helm rollback` did not put back)")
            preview.drifted = True
        for ref in self._before:
            if ref not in self._wanted and (item := self._found.get(ref)) and release.owns(item):
                self._drop(ref, item)
        preview.findings += self._applier.monitor.preflight([*preview.crds, *preview.changes])
        preview.findings += _ignored_order(self._wanted)
        preview.hook_lines = lines.of_hooks(self._live, preview.model, preview.model.operation)
        return preview

    def _plan_restarts(self) -> None:
        """Gives the model the annotations that Helm will get from the post-renderer."""
        release, preview, model = self._release, self._preview, self._preview.model
        wanted = self._wanted | self._hook_config(model)
        for ref, manifest in self._wanted.items():
            applied = [
                r for r in self._layers if ref in self._before and self._before[ref] == release.manifests(r).get(ref)
            ]
            if ref in self._found:
                before = release.manifests(applied[0]) | self._hook_config(applied[0]) if applied else {}
                preview.restarts.consider(manifest, self._found[ref], wanted, before, self._found | self._stale)
        preview.restarts.unproven += restarts.outside_readers(release.cluster, self._wanted, self._found)
        if annotations := preview.restarts.annotations:
            text = annotated(model.manifest, annotations, release.cluster.namespace)
            preview.model = Revision.unstored({**model.payload, "manifest": text})
            self._wanted = release.manifests(preview.model)

    def _hook_config(self, revision: Revision) -> dict[Ref, Object]:
        made = self._release.hook_objects(revision, "pre-upgrade")
        return {ref: manifest for ref, manifest in made.items() if ref.type in CONFIG}

    def _drop(self, ref: Ref, item: Object) -> None:
        """Pruning removes it, once the whole plan is healthy."""
        self._preview.dropped.append(ref)
        self._preview.lines.append(f"~ {ref} is no longer in the chart")
        if is_built_in(ref.group) and holds_data(item) and not asks_to_stay(item):
            advice = "To keep it, give it the annotation helm.sh/resource-policy: keep"
            self._preview.findings.append(Finding("delete-data", f"{ref} is no longer in the chart. {advice}"))

    def _examine(self, ref: Ref) -> tuple[Change, Object | None, Object]:
        """What happens to an object, and the two states of it that the diff shows."""
        manifest, live, before = self._wanted[ref], self._found.get(ref), self._before.get(ref)
        change = Change(manifest, live, Action.UPDATE if live else Action.CREATE)
        shown, same = (before, manifest), before == manifest
        if config := self._preview.restarts.causes.get(ref):
            change.remark = restarts.remark(config)
        if live and before is None and not self._release.owns(live):
            self._adopt(change)
        if same and is_one_off(manifest) and not (live and jobs.is_finished(live) and not jobs.succeeded(live)):
            change.action = Action.NONE  # Helm starts it again if it is gone, but that is no reason to upgrade
        elif same and live and not is_one_off(manifest) and baselines.is_exactly(live, manifest):
            change.action = Action.NONE
        elif ref.type in self._redefined and not same:
            if live and not change.remark:
                change.remark = "not validated, since its definition is applied with it"
        elif self._release.cluster.resource(manifest):
            tried = server_side.dry_run(manifest, live, self._release)
            self._judge(change, tried)
            if live and tried.result and (same or before is None or self._as_found):
                shown = live, tried.result
            if same and live and change.action is Action.UPDATE and not self._was_edited(change, tried):
                change.action = Action.NONE
        if same and change.action is not Action.NONE and not is_one_off(manifest):
            change.remark = change.remark or ("changed by hand" if live else "it is missing")
            self._preview.drifted = True
        return change, *shown

    def _was_edited(self, change: Change, tried: server_side.DryRun) -> bool:
        """What a controller sets, it would set again. Client-side, Helm does not mend a custom resource."""
        mendable = is_built_in(change.ref.group) or (self._live and self._live.is_server_side)
        if not (mendable and change.live) or tried.error or not all(map(is_by_hand, tried.conflicts)):
            return False
        managers = (entry.get("manager", "") for entry in entries(change.live, "metadata", "managedFields"))
        if tried.result:
            changed = diffs.differences(change.live, tried.result)
        elif any(map(is_by_hand, managers)):  # with no dry run, the values decide
            changed = drift.changed_values(server_side.marked(change.manifest, self._release), change.live)
        else:
            return False
        return any(path != "spec.replicas" or not self._applier.is_autoscaled(change.ref) for path, *_ in changed)

    def _adopt(self, change: Change) -> None:
        assert change.live
        theirs, plan = annotation(change.live, HELM_RELEASE), Owner.of(change.live)
        whose = f"the Helm release `{theirs}`" if theirs else f"the plan `{plan.plan}`" if plan else "no release"
        change.findings.append(Finding("other-owner", f"{change.ref} exists already, and belongs to {whose}"))
        change.remark = "taken over"
        self._preview.adopted.append(change.ref)

    def _judge(self, change: Change, tried: server_side.DryRun) -> None:
        live, ref = change.live, change.ref
        failed = live and jobs.is_finished(live) and not jobs.succeeded(live)
        if live and is_one_off(change.manifest) and (tried.error or failed):
            change.action, change.remark = Action.REPLACE, "it runs again"
            self._preview.replaced.append(live)
        elif live and tried.error and tried.is_immutable:
            change.action, change.remark = Action.REPLACE, "an immutable field changed"
            change.findings.append(Finding(*refusals.explain(ref, tried.error)))
            if holds_data(live):
                change.findings.append(Finding("delete-data", f"replacing {ref} would delete its data"))
            self._preview.replaced.append(live)
        elif tried.error and not refusals.missed(tried.error):
            # Client-side, Helm passes over some things that the server's apply does not, such as an unknown field.
            certain = tried.error.code in (403, 422) or "denied the request" in tried.error.cause
            change.findings.append(Finding(*refusals.explain(ref, tried.error), warning=not certain))
        elif tried.result:
            change.result = tried.result
            change.findings += kind_of(ref).preflight(change, self._applier)
        if live and tried.blocking:
            self._preview.blocked.append((live, tried.blocking))
        self._note_conflicts(change, tried)

    def _note_conflicts(self, change: Change, tried: server_side.DryRun) -> None:
        if not tried.conflicts or self._as_found or change.ref in self._preview.adopted:
            return
        self._preview.forces = True
        message = f"the chart's {change.ref} overrides a change: {refusals.describe_conflicts(tried.conflicts)}"
        # Only a server-side apply stops at a conflict. Otherwise this has happened in every upgrade so far.
        stops = bool(self._live and self._live.is_server_side) and not all(map(is_by_hand, tried.conflicts))
        change.findings.append(Finding("field-conflict", message, warning=not (stops and self._helm.major > 3)))


def _ignored_order(manifests: Mapping[Ref, Object]) -> list[Finding]:
    """Helm has taken its own hooks out of these, so any that is left is Argo CD's."""
    marked = [ref for ref, m in manifests.items() if order.hook_of(m) or annotation(m, order.WAVE)]
    if not marked:
        return []
    message = f"Helm knows neither waves nor Argo CD's hooks, and applies {marked[0]} together with the rest"
    return [Finding("rejected", f"{message}. To order it, use `helm.sh/hook`", warning=True)]
