"""Moving a release back. Left to itself Helm would run old Jobs again, shrink claims, and delete new data."""

from collections.abc import Mapping
from dataclasses import dataclass

from deployer import parallel
from deployer.contracts.values import Version
from deployer.errors import Refused
from deployer.kube.delivery import diffs, drift, restarts
from deployer.kube.delivery.applier import Applier
from deployer.kube.health.monitor import Monitor
from deployer.kube.kinds import definitions, jobs
from deployer.kube.kinds.base import Action, Change
from deployer.kube.objects.manifests import hide_secret
from deployer.kube.objects.model import Object, Ref, annotation, dig, is_built_in, pod_template, replaced
from deployer.kube.objects.ownership import captured, went_to_a_plan
from deployer.kube.objects.traits import asks_to_stay, holds_data, is_active, is_one_off
from deployer.kube.pruning.removal import Adoptions, delete_all
from deployer.targets.helm import baselines, diff_lines, server_side
from deployer.targets.helm.binary import Command, Helm
from deployer.targets.helm.crds import CRD
from deployer.targets.helm.hooks import is_at_work
from deployer.targets.helm.operations import Operation, Operator
from deployer.targets.helm.parts import Part
from deployer.targets.helm.post_renderer import annotated
from deployer.targets.helm.release import Release
from deployer.targets.helm.restarts import Restarts
from deployer.targets.helm.revisions import Revision, with_id
from deployer.targets.helm.upgrade import replace_objects
from deployer.targets.helm.versions import HelmData

_REPLICAS = ("spec", "replicas")


@dataclass(frozen=True)
class _Plan:
    present: dict[Ref, Part]  # as they were last applied
    target: dict[Ref, Part]
    found: dict[Ref, Object]
    deleted: list[Ref]
    restarts: Restarts


class Rollback:
    def __init__(
        self, release: Release, helm: Helm, operator: Operator, monitor: Monitor, applier: Applier, *, restarts: bool
    ) -> None:
        self._release = release
        self._helm = helm
        self._operator = operator
        self._monitor = monitor
        self._applier = applier
        self._restarts = restarts
        self._cluster = release.cluster

    def carry_out(self, to: Version, *, drifted: bool = False) -> Version:
        """With `drifted`, the revision is applied again although it is the live one."""
        release, operator, key, data = self._release, self._operator, f"rollback {to.id}", HelmData.of(to)
        live, wanted = release.live(), self._wanted(to)
        plan = self._plan(wanted)
        self._monitor.begin(self._changes(plan), backwards=True)
        for reason in plan.restarts.unproven:
            self._monitor.unproven(reason)
        self._halt(live, wanted)
        self._restore_hook_config(wanted)
        in_order = live and live.id == to.id and (live.status == "deployed" or live.number == data.revision)
        if live and in_order and not drifted and not operator.has_begun(key):
            release.context.say(f"revision {live.number} is still in place")
            return self._as_newest(live).version(data.input)
        rejected = live.number if live and operator.wrote(live) and live.id != to.id else None
        made = operator.carry_out(Operation(key, wanted, "rollback", lambda: self._prepare(to)))
        for revision in release.revisions():
            if revision.number == rejected and revision.status == "superseded":
                release.amend(revision, "failed", "Applied, but never verified: deployer rolled it back")
        return made.version(data.input)

    def diff(self, to: Version) -> list[str]:
        release, live, wanted = self._release, self._release.live(), self._wanted(to)
        plan, lines = self._plan(wanted), [diff_lines.headline(release.name, live, wanted)]
        writer = diff_lines.Lines(release, diffs.secret_fields(release.context), to)
        for change in parallel.each(lambda change: self._as_shown(change, plan, wanted), self._changes(plan)):
            if change.action is not Action.NONE:
                lines += writer.of_object(change.remark, change.live, change.manifest, exists=bool(change.live))
        lines += [f"- {ref}" for ref in plan.deleted]
        return [*lines, *writer.of_hooks(live, wanted, "rollback")]

    def _as_shown(self, change: Change, plan: _Plan, wanted: Revision) -> Change:
        """With what two manifests cannot tell: that an edit is overwritten, or that the object has to be replaced."""
        ref, live, before, after = change.ref, plan.found.get(change.ref), change.live, change.manifest
        change.remark = restarts.remark(config) if (config := plan.restarts.causes.get(ref)) else ""
        if not (live and before):
            return change
        if self._is_scaled(plan, ref):
            before, after = replaced(before, _REPLICAS, None), _with_count(plan.target[ref], live).manifest
        mendable = is_built_in(ref.group) or wanted.is_server_side  # client-side, Helm does not mend a custom resource
        edited = mendable and any(drift.changed_values(server_side.marked(before, self._release), live))
        if not edited and change.action is Action.NONE:
            return change
        hide_secret(live, self._release.context.hide)
        tried = server_side.dry_run(after, live, self._release)
        if tried.is_immutable and not holds_data(live) and change.action is not Action.NONE:
            change.remark = "it is deleted and made again, since an immutable field changes"
        elif edited and tried.result and any(diffs.differences(live, tried.result)):
            return Change(tried.result, live, Action.UPDATE, remark=change.remark or "changed by hand")
        return change

    def _wanted(self, to: Version) -> Revision:
        if (wanted := with_id(self._release.revisions(), to)) is None:
            raise Refused("pruned", f"Helm's history no longer has {to.label}")
        return wanted

    def _as_newest(self, live: Revision) -> Revision:
        """After a failure that changed no object. `helm list` shows the newest revision, which has to be true."""
        release, newest = self._release, self._release.newest()
        if newest is None or newest.number == live.number or live.status != "deployed":
            return live
        copy = release.add_like(live, "deployed", f"Rollback to {live.number}", live.own_labels)
        release.amend(live, "superseded")
        return copy

    def _halt(self, live: Revision | None, wanted: Revision) -> None:
        """Work that runs is left to finish. What has not begun goes, or it would start against the old version."""
        self._operator.hooks.remove_dead()
        work = [m for m in self._release.manifests(live).values() if is_one_off(m) and live and live.id != wanted.id]
        found = self._cluster.fetch(work).values()
        delete_all([i for i in found if not jobs.is_finished(i) and not is_at_work(i, self._cluster)], self._cluster)

    def _restore_hook_config(self, wanted: Revision) -> None:
        config = baselines.hook_config(self._release, wanted)
        later = [r for r in self._release.revisions() if r.number > wanted.number]
        for ref, item in self._cluster.fetch(config.values()).items():
            manifest = config[ref]
            upgraded = any(ref in self._release.hook_objects(r, "pre-upgrade", "post-upgrade") for r in later)
            if upgraded and annotation(item, "helm.sh/hook") and item.get("data") != manifest.get("data"):
                self._release.context.say(f"putting back {ref}, which is a hook")
                self._cluster.patch(item, {"data": {**dict.fromkeys(item.get("data", ())), **manifest.get("data", {})}})

    def _plan(self, wanted: Revision) -> _Plan:
        original = self._release.parts(wanted)
        present, found = baselines.as_applied(self._release, original)
        target = {
            ref: _never_narrowed(part, present.get(ref), found.get(ref))
            for ref, part in original.items()
            if not is_one_off(part.manifest)
        }
        manifests = {ref: part.manifest for ref, part in target.items()}
        before = {ref: part.manifest for ref, part in present.items()}
        before |= baselines.hook_config(self._release, self._release.live())
        after = manifests | baselines.hook_config(self._release, wanted)
        planned = Restarts(self._restarts, self._release.next_number())
        for ref, manifest in manifests.items():
            if ref in found and restarts.stamp_of(manifest) == restarts.stamp_of(found[ref]):
                planned.consider(manifest, found[ref], after, before, {})
        for ref in planned.causes:
            text = annotated(f"\n{target[ref].text}\n", planned.annotations, self._cluster.namespace)
            target[ref] = Part(restarts.with_stamp(manifests[ref], planned.stamps[ref]), text.strip("\n"))
        return _Plan(present, target, found, self._to_delete(present, manifests, found), planned)

    def _to_delete(
        self, present: Mapping[Ref, Part], target: dict[Ref, Object], found: Mapping[Ref, Object]
    ) -> list[Ref]:
        """What the later version added, but for data, work, and what is someone else's or used by them."""
        context = self._release.context
        later = {ref: found[ref] for ref in present if ref in found and ref not in target}
        adoptions, added = Adoptions(context), []
        adoptions.name_kept(later.values())
        adopted = adoptions.refs
        for ref, item in later.items():
            if ref in adopted or is_one_off(item) or asks_to_stay(item) or went_to_a_plan(item):
                continue
            if not holds_data(item) or (is_active(ref) and context.allows("delete-data")):
                added.append(ref)
            elif is_active(ref):
                context.warn(f"kept {ref}: it holds data. To remove it: --allow delete-data")
        usable = [ref.id for ref in added if not pod_template(found[ref])]
        leftovers = self._release.inspection({*target, *added}).leftovers(usable, target, ())
        used = {leftover.id: leftover for leftover in leftovers if leftover.kept_because}
        for leftover in used.values():
            if leftover.active:
                context.warn(f"kept {leftover.label}: {leftover.kept_because}")
        return [ref for ref in added if ref.id not in used]

    def _changes(self, plan: _Plan) -> list[Change]:
        changes = []
        for ref, part in plan.target.items():
            before = (plan.present.get(ref) or part).manifest if ref in plan.found else None
            action = Action.NONE if before == part.manifest else Action.UPDATE if before else Action.CREATE
            changes.append(Change(part.manifest, before, action, part.manifest))
        return changes

    def _prepare(self, to: Version) -> Command:
        release, wanted = self._release, self._wanted(to)
        plan, newest = self._plan(wanted), release.revisions()[-1]
        base = {ref: plan.present.get(ref, part) for ref, part in plan.target.items() if ref in plan.found}
        fixed = []
        for ref in [ref for ref, part in base.items() if part != plan.target[ref] or ref not in plan.present]:
            tried = server_side.dry_run(plan.target[ref].manifest, plan.found[ref], release)
            if tried.is_immutable and not holds_data(plan.found[ref]):
                fixed.append(plan.found[ref])
            elif tried.blocking and wanted.is_server_side and self._helm.major > 3:
                server_side.hand_to_helm(plan.found[ref], tried.blocking, release)
        replace_objects(fixed, release)
        base |= {ref: part for ref, part in plan.present.items() if ref in plan.target or ref in plan.deleted}
        scaled = {
            ref: _with_count(plan.target[ref], live) for ref, live in plan.found.items() if self._is_scaled(plan, ref)
        }
        release.context.journal.own(ref.id for ref in plan.present)  # so that what stays now can be pruned later
        release.correct(wanted, plan.target | scaled)
        if newest.number != wanted.number:
            release.correct(newest, base)
        forcing = self._helm.forcing if wanted.is_server_side else []
        return Command(["rollback", release.name, str(wanted.number), *forcing])

    def _is_scaled(self, plan: _Plan, ref: Ref) -> bool:
        """The chart sets a count, and an autoscaler has set another."""
        written = dig(plan.target[ref].manifest, *_REPLICAS) if ref in plan.target else None
        count = dig(plan.found[ref], *_REPLICAS)
        return bool(written and count and count != written and self._applier.is_autoscaled(ref))


def _with_count(part: Part, live: Object) -> Part:
    return Part.of(replaced(part.manifest, _REPLICAS, dig(live, *_REPLICAS)))


def _never_narrowed(old: Part, present: Part | None, live: Object | None) -> Part:
    """A claim keeps its size, and a definition the fields and versions that objects may have come to use."""
    if live and live["kind"] == "PersistentVolumeClaim":
        return present or old
    if live and live["kind"] == CRD and definitions.lost(live, old.manifest):
        current = present or Part.of(captured(live))
        lacking = definitions.lost(old.manifest, live)
        return Part.of(definitions.widened(current.manifest, old.manifest)) if lacking else current
    return old
