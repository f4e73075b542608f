"""What an upgrade would do, and what speaks against it: Helm's dry run, then the server's. Nothing here writes."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from deployer import parallel
from deployer.contracts.values import Finding
from deployer.errors import Refused, Unreachable
from deployer.kube.delivery import diffs, refusals
from deployer.kube.delivery.applier import Applier
from deployer.kube.health.monitor import Monitor
from deployer.kube.kinds import jobs
from deployer.kube.kinds.base import Action, Change
from deployer.kube.kinds.catalog import kind_of
from deployer.kube.objects.manifests import hide_secret
from deployer.kube.objects.model import Object, Ref, annotation, is_built_in
from deployer.kube.objects.ownership import HELM_RELEASE, Owner, is_by_hand, went_to_a_plan
from deployer.kube.objects.traits import asks_to_stay, holds_data, is_one_off
from deployer.kube.settings import ClusterSettings
from deployer.targets.helm import baselines, trials
from deployer.targets.helm.binary import Helm
from deployer.targets.helm.charts import Chart
from deployer.targets.helm.parts import Part, joined
from deployer.targets.helm.release import Release
from deployer.targets.helm.revisions import Revision, in_place


@dataclass
class Preview:
    model: Revision  # the revision that Helm would make, or the live one if it has this input
    findings: list[Finding] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    replaced: list[Object] = field(default_factory=list)  # live objects that must go before Helm can apply
    adopted: list[Ref] = field(default_factory=list)  # objects that exist, and are not the release's
    forces: bool = False  # some field has another manager
    drifted: bool = False  # the objects are not as the live revision has them


def dry_run(chart: Chart, helm: Helm, revisions: Sequence[Revision], *, more_to_come: bool) -> Revision:
    """Where Helm cannot tell yet, the chart as it renders with no cluster."""
    arguments = ["upgrade", "--install", *chart.arguments, "--reset-values", "--dry-run=server", "--output=json"]
    if not (revisions and revisions[-1].is_pending):
        try:
            return _ask(helm, arguments, chart)
        except Refused as error:
            awaited = "no matches for kind" in error.cause and (more_to_come or chart.brings_definitions)
            if isinstance(error, Unreachable) or not awaited:
                raise
    hooks = [part for part in chart.parts if annotation(part.manifest, "helm.sh/hook")]
    info = {"status": "pending-upgrade" if in_place(revisions) else "pending-install"}
    manifest = joined(part for part in chart.parts if part not in hooks)
    return Revision.unstored({"version": 0, "info": info, "manifest": manifest, "hooks": list(map(_as_hook, hooks))})


def _ask(helm: Helm, arguments: list[str], chart: Chart) -> Revision:
    try:
        answer = helm.ask(arguments, chart.values)
    except Refused as error:
        if "invalid ownership metadata" not in error.cause:
            raise
        answer = helm.ask([*arguments, "--take-ownership"], chart.values)  # the guard decides
    try:
        return Revision.unstored(json.loads(answer))
    except (ValueError, KeyError, TypeError):
        raise Refused("helm", "Helm's dry run did not print a release as JSON") from None


def _as_hook(part: Part) -> Object:
    def listed(key: str) -> list[str]:
        return (annotation(part.manifest, f"helm.sh/{key}") or "").replace(",", " ").split()

    ref, rules = Ref.of(part.manifest), {"events": listed("hook"), "delete_policies": listed("hook-delete-policy")}
    return {"name": ref.name, "kind": ref.kind, "manifest": part.text, **rules}


class Examiner:
    """Compares one model with the cluster."""

    def __init__(
        self, release: Release, monitor: Monitor, helm: Helm, model: Revision, unreleased: Revision | None
    ) -> None:
        self._release = release
        self._helm = helm
        self._context = context = release.context
        self._preview = Preview(model)
        self._wanted = release.manifests(model)
        self._as_found = unreleased is not None
        revisions = [unreleased] if unreleased else release.revisions()
        self._live = in_place(revisions)
        layers = [release.parts(revision) for revision in baselines.since_deployed(revisions)]
        known = {ref: part.manifest for layer in layers for ref, part in layer.items()}
        self._found = release.cluster.fetch({**known, **self._wanted}.values())
        self._before = {ref: part.manifest for ref, part in baselines.present(layers, self._found).items()}
        for item in self._found.values():
            hide_secret(item, context.hide)
        owner, settings = Owner(context.plan, context.step, ""), ClusterSettings()
        self._applier = Applier(monitor, settings, owner, kind_of, self._wanted)

    def examine(self) -> Preview:
        preview, mask = self._preview, self._context.reporter.masker.text
        for change, shown in parallel.each(self._examine, self._wanted):
            preview.findings += change.findings
            if change.action is not Action.NONE:
                remark = f" ({change.remark})" * bool(change.remark)
                preview.lines += [
                    f"{'~' if change.live else '+'} {change.ref}{remark}",
                    *diffs.describe(shown, mask)[1:],
                ]
        for ref in self._before:
            if (
                ref not in self._wanted
                and (item := self._found.get(ref))
                and not (asks_to_stay(item) or went_to_a_plan(item))
            ):
                preview.lines.append(f"- {ref} (no longer in the chart)")
                if holds_data(item):
                    advice = "Helm would delete it, unless it is given the annotation helm.sh/resource-policy: keep"
                    preview.findings.append(Finding("delete-data", f"{ref} is no longer in the chart. {advice}"))
        return preview

    def _examine(self, ref: Ref) -> tuple[Change, Change]:
        """What happens to an object, and the two states of it that the diff shows."""
        manifest, live, before = self._wanted[ref], self._found.get(ref), self._before.get(ref)
        change = Change(manifest, live, Action.UPDATE if live else Action.CREATE)
        shown = Change(manifest, before, Action.UPDATE, manifest)
        same = before == manifest
        if live and before is None and not self._release.owns(live):
            self._adopt(change)
        if same and is_one_off(manifest) and not (live and jobs.is_finished(live) and not jobs.succeeded(live)):
            change.action = Action.NONE  # Helm starts it again if it is gone, but that is no reason to upgrade
        elif same and live and not is_one_off(manifest) and baselines.is_exactly(live, manifest):
            change.action = Action.NONE
        elif self._release.cluster.resource(manifest):
            trial = trials.attempt(manifest, live, self._release)
            self._judge(change, trial)
            if live and trial.result and (same or before is None or self._as_found):
                shown = Change(manifest, live, Action.UPDATE, trial.result)
            if same and live and change.action is Action.UPDATE and not self._was_edited(change, trial):
                change.action = Action.NONE
        if same and change.action is not Action.NONE and not is_one_off(manifest):
            change.remark = change.remark or ("changed by hand" if live else "it is missing")
            self._preview.drifted = True
        return change, shown

    def _was_edited(self, change: Change, trial: trials.Trial) -> bool:
        """What a controller sets, it would set again. Client-side, Helm does not mend a custom resource."""
        mendable = is_built_in(change.ref.group) or (self._live and self._live.is_server_side)
        if not (mendable and change.live and trial.result) or not all(map(is_by_hand, trial.conflicts)):
            return False
        ignored = ("spec.replicas",) * self._applier.is_autoscaled(change.ref)
        return any(path not in ignored for path, *_ in diffs.differences(change.live, trial.result))

    def _adopt(self, change: Change) -> None:
        assert change.live
        theirs, plan = annotation(change.live, HELM_RELEASE), Owner.of(change.live)
        whose = f"the Helm release `{theirs}`" if theirs else f"the plan `{plan.plan}`" if plan else "no release"
        change.findings.append(Finding("other-owner", f"{change.ref} exists already, and belongs to {whose}"))
        change.remark = "taken over"
        self._preview.adopted.append(change.ref)

    def _judge(self, change: Change, trial: trials.Trial) -> None:
        live, ref = change.live, change.ref
        failed = live and jobs.is_finished(live) and not jobs.succeeded(live)
        if live and is_one_off(change.manifest) and (trial.error or failed):
            change.action, change.remark = Action.REPLACE, "it runs again"
            self._preview.replaced.append(live)
        elif live and trial.error and trial.is_immutable:
            change.action, change.remark = Action.REPLACE, "an immutable field changed"
            change.findings.append(Finding(*refusals.explain(ref, trial.error)))
            change.findings += [Finding("delete-data", f"replacing {ref} would delete its data")] * holds_data(live)
            self._preview.replaced.append(live)
        elif trial.error and not refusals.missed(trial.error):
            # Client-side, Helm passes over some things that the server's apply does not, such as an unknown field.
            certain = trial.error.code in (403, 422) or "denied the request" in trial.error.cause
            change.findings.append(Finding(*refusals.explain(ref, trial.error), warning=not certain))
        elif trial.result:
            change.result = trial.result
            change.findings += kind_of(ref).preflight(change, self._applier)
        self._note_conflicts(change, trial)

    def _note_conflicts(self, change: Change, trial: trials.Trial) -> None:
        if not trial.conflicts or self._as_found or change.ref in self._preview.adopted:
            return
        self._preview.forces = True
        message = f"the chart's {change.ref} overrides a change: {refusals.describe_conflicts(trial.conflicts)}"
        # Only a server-side apply stops at a conflict. Otherwise this has happened in every upgrade so far.
        stops = bool(self._live and self._live.is_server_side) and not all(map(is_by_hand, trial.conflicts))
        change.findings.append(Finding("field-conflict", message, warning=not (stops and self._helm.major > 3)))
