"""Moving a release forwards."""

import re
from collections.abc import Sequence

from deployer.contracts.values import Version
from deployer.kube.objects.model import Object, Ref, uid_of
from deployer.kube.objects.traits import is_one_off
from deployer.kube.pruning.removal import Adoptions, delete_all
from deployer.targets.helm import baselines, server_side
from deployer.targets.helm.binary import NO_VALIDATION, Command, Helm
from deployer.targets.helm.charts import Chart
from deployer.targets.helm.hooks import let_finish
from deployer.targets.helm.operations import Operation, Operator
from deployer.targets.helm.parts import Part
from deployer.targets.helm.preview import Preview
from deployer.targets.helm.release import Release
from deployer.targets.helm.revisions import Revision

_FAILED_INSTALL = re.compile(r'Never verified|Install was stopped|Release ".*" failed')


class Upgrade:
    def __init__(self, release: Release, helm: Helm, operator: Operator, chart: Chart) -> None:
        self._release = release
        self._helm = helm
        self._operator = operator
        self._chart = chart
        self._journal = release.context.journal

    @property
    def has_begun(self) -> bool:
        return self._operator.has_begun(self._key)

    @property
    def _key(self) -> str:
        return f"{self._journal.attempt} {self._chart.digest}"

    def carry_out(self, preview: Preview, definitions: Sequence[str], ran: frozenset[str]) -> Version:
        release, journal, model = self._release, self._journal, preview.model
        Adoptions(release.context).add(preview.adopted)
        journal.own(ref.id for ref in preview.dropped)

        def version_of(revision: Revision) -> Version:
            return revision.version(self._chart.digest, awaits_work=True, definitions=definitions)

        def announce(revision: Revision) -> None:
            with journal.deferring():
                journal.own(ref.id for ref in release.parts(revision))
                journal.note(version_of(revision))
            journal.save()

        operation = Operation(self._key, model, model.operation, lambda: self._prepare(preview), announce, ran)
        made = self._operator.carry_out(operation)
        for revision in release.revisions() if model.operation == "install" else ():
            if revision.status == "superseded" and _FAILED_INSTALL.match(revision.description):
                release.amend(revision, "failed")  # an install calls whatever came before it superseded
        return version_of(made)

    def _prepare(self, preview: Preview) -> Command:
        release, newest = self._release, self._release.newest()
        by_server = self._helm.major > 3 and (not newest or newest.status == "uninstalled" or newest.is_server_side)
        replace_objects(preview.replaced, release)
        in_the_way = {}
        for live, paths in preview.blocked:
            if by_server:
                server_side.hand_to_helm(live, paths, release)
            else:
                in_the_way[Ref.of(live)] = live, paths
        if baseline := baselines.assumed_by_helm(release.revisions()):
            wanted = release.parts(preview.model)
            present, _ = baselines.as_applied(release, {})
            # Helm deletes what is no longer wanted before health is known, so it is not told of that.
            parts = {ref: part for ref, part in present.items() if ref in wanted}
            for ref, (live, paths) in in_the_way.items():
                parts[ref] = Part.of(server_side.with_fields((parts.get(ref) or wanted[ref]).manifest, live, paths))
            release.correct(baseline, parts)
        flags = ["--take-ownership"] if preview.adopted else []
        if preview.is_accepted:
            flags.append(NO_VALIDATION)
        if by_server and (preview.forces or preview.adopted):
            flags += self._helm.forcing
        return self._chart.upgrade(
            *flags, annotations=preview.restarts.annotations, namespace=release.cluster.namespace
        )


def replace_objects(items: Sequence[Object], release: Release) -> None:
    """Delete objects that cannot be changed, for Helm to make them again."""
    cluster = release.cluster
    let_finish([item for item in items if is_one_off(item)], cluster)
    found = cluster.fetch(items)
    unchanged = [item for item in items if uid_of(found.get(Ref.of(item))) == uid_of(item)]
    for item in unchanged:
        release.context.say(f"deleting {Ref.of(item)}, for Helm to make it again")
    delete_all(unchanged, cluster)
