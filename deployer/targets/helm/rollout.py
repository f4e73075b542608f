"""Moving a release forwards and back."""

from collections.abc import Mapping, Sequence

from deployer.contracts.values import Version
from deployer.errors import NeedsAttention, Refused
from deployer.kube.kinds import jobs
from deployer.kube.objects.model import Object, Ref, uid_of
from deployer.kube.objects.ownership import went_to_a_plan
from deployer.kube.objects.traits import holds_data, is_one_off
from deployer.kube.pruning.removal import delete_all
from deployer.targets.helm import baselines, trials
from deployer.targets.helm.binary import Helm
from deployer.targets.helm.charts import Chart
from deployer.targets.helm.hooks import is_at_work, let_finish
from deployer.targets.helm.operations import Operation, Operator
from deployer.targets.helm.parts import Part
from deployer.targets.helm.preview import Preview
from deployer.targets.helm.release import Release
from deployer.targets.helm.revisions import Revision, in_place, with_id

ADOPTED = "adopted"  # in the memo: what existed before a version that is not verified yet took it over


class Rollout:
    def __init__(self, release: Release, helm: Helm, operator: Operator) -> None:
        self._release = release
        self._helm = helm
        self._operator = operator
        self._cluster = release.cluster
        self._journal = release.context.journal

    def upgrade_key(self, chart: Chart) -> str:
        return f"{self._journal.attempt} {chart.digest}"

    def upgrade(self, chart: Chart, preview: Preview) -> Version:
        release, journal, model = self._release, self._journal, preview.model
        if preview.adopted:
            journal.remember(ADOPTED, sorted({*journal.memo.get(ADOPTED, ()), *(ref.id for ref in preview.adopted)}))

        def version_of(revision: Revision) -> Version:
            return revision.version(input=chart.digest, awaits_work=True)

        def announce(revision: Revision) -> None:
            journal.own(ref.id for ref in release.parts(revision))
            journal.note(version_of(revision))

        def prepare() -> list[str]:
            self._replace(preview.replaced)
            self._correct_baseline(model)
            arguments = ["upgrade", "--install", *chart.arguments, "--reset-values"]
            arguments += ["--take-ownership"] * bool(preview.adopted)
            newest = release.newest()
            server_side = newest is None or newest.status == "uninstalled" or newest.is_server_side
            return arguments + self._forcing(server_side and (preview.forces or bool(preview.adopted)))

        operation = Operation(self.upgrade_key(chart), model, model.operation, prepare, chart.values, announce)
        return version_of(self._operator.carry_out(operation))

    def roll_back(self, to: Version) -> Version:
        release, operator, key = self._release, self._operator, f"rollback {to.id}"
        revisions = release.revisions()
        live, wanted = in_place(revisions), with_id(revisions, to)
        if wanted is None:
            raise Refused("pruned", f"Helm's history no longer has {to.label}")
        self._halt(live, wanted)
        kept = {"input": to.data["input"]} if "input" in to.data else {}
        in_order = live and live.id == to.id and (live.status == "deployed" or live.number == to.data["revision"])
        if live and in_order and not operator.has_begun(key):
            release.context.say(f"revision {live.number} is still in place")
            return live.version(**kept)
        rejected = live.number if live and operator.wrote(live) and live.id != to.id else None
        made = operator.carry_out(Operation(key, wanted, "rollback", lambda: self._prepare_rollback(wanted)))
        for revision in release.revisions():
            if revision.number == made.number:
                release.amend(revision, description=f"Rollback to {wanted.number}")
            elif revision.number == rejected and revision.status == "superseded":
                release.amend(revision, "failed", "Applied, but never verified: deployer rolled it back")
        return made.version(**kept)

    def _halt(self, live: Revision | None, wanted: Revision) -> None:
        """Work that runs is left to finish. What has not begun goes, or it would start against the old version."""
        self._operator.hooks.remove_dead()
        work = [m for m in self._release.manifests(live).values() if is_one_off(m) and live and live.id != wanted.id]
        found = self._cluster.fetch(work).values()
        delete_all([i for i in found if not jobs.is_finished(i) and not is_at_work(i, self._cluster)], self._cluster)

    def _prepare_rollback(self, wanted: Revision) -> list[str]:
        """Left to itself Helm would run the old Jobs again, shrink claims, and delete the data that is new."""
        release, revisions = self._release, self._release.revisions()
        original = release.parts(wanted)
        present, found = self._present(revisions, original)
        target = {
            ref: present[ref] if ref.kind == "PersistentVolumeClaim" and ref in present and ref in found else part
            for ref, part in original.items()
            if not is_one_off(part.manifest)
        }
        differing = [ref for ref, part in target.items() if ref in found and part != present.get(ref)]
        fixed = [found[r] for r in differing if trials.attempt(target[r].manifest, found[r], release).is_immutable]
        self._replace([item for item in fixed if not holds_data(item)])
        adopted = self._journal.memo.get(ADOPTED, ())
        spared = {r for r, p in present.items() if is_one_off(p.manifest) or holds_data(p.manifest) or r.id in adopted}
        spared |= {ref for ref, item in found.items() if went_to_a_plan(item)}
        base = {ref: part for ref, part in target.items() if ref in found}
        base |= {ref: part for ref, part in present.items() if ref in target or ref not in spared}
        number = wanted.number if target == original else release.add_stand_in(wanted, target.values(), "failed").number
        if target != original or base != release.parts(revisions[-1]):
            release.add_stand_in(revisions[-1], base.values(), "failed")
        return ["rollback", release.name, str(number), *self._forcing(wanted.is_server_side)]

    def _correct_baseline(self, model: Revision) -> None:
        """Helm would keep whatever a failed revision added, and delete what has moved to a `kubernetes` step."""
        revisions, wanted = self._release.revisions(), self._release.parts(model)
        layers = baselines.since_deployed(revisions)
        if layers and (layers[-1].status != "deployed" or self._release.parts(layers[-1]).keys() - wanted.keys()):
            present, found = self._present(revisions, {})
            moved = {ref for ref, item in found.items() if ref not in wanted and went_to_a_plan(item)}
            present = {ref: part for ref, part in present.items() if ref not in moved}
            assumed = next((revision for revision in layers if revision.status == "deployed"), revisions[-1])
            if present != self._release.parts(assumed):
                self._release.add_stand_in(layers[-1], present.values(), "deployed")

    def _present(
        self, revisions: Sequence[Revision], also: Mapping[Ref, Part]
    ) -> tuple[dict[Ref, Part], dict[Ref, Object]]:
        layers = [self._release.parts(revision) for revision in baselines.since_deployed(revisions)]
        found = self._cluster.fetch(part.manifest for layer in (also, *layers) for part in layer.values())
        return baselines.present(layers, found), found

    def _replace(self, items: Sequence[Object]) -> None:
        let_finish([item for item in items if is_one_off(item)], self._cluster)
        found = self._cluster.fetch(items)
        doomed = [item for item in items if uid_of(found.get(Ref.of(item))) == uid_of(item)]
        for item in doomed:
            self._release.context.say(f"deleting {Ref.of(item)}, for Helm to make it again")
        delete_all(doomed, self._cluster)

    def _forcing(self, needed: bool) -> list[str]:
        return ["--force-conflicts"] if needed and self._helm.major > 3 else []

    def require_unchanged_since(self, number: int, *known: Version | None) -> None:
        newest = self._release.newest()
        if newest is None or newest.number <= number or self._operator.wrote(newest):
            return
        if newest.is_pending or newest.id not in [version.id for version in known if version]:
            raise NeedsAttention("superseded", f"someone else has made revision {newest.number} meanwhile")
