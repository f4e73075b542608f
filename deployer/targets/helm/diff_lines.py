"""The lines of a diff between two revisions."""

from dataclasses import dataclass

from deployer.contracts.values import Version
from deployer.kube.delivery import diffs, restarts
from deployer.kube.kinds.base import Action, Change
from deployer.kube.objects.model import Object, Ref, dig, pod_template, replaced, template_path
from deployer.secret_fields import SecretFields
from deployer.targets.helm.release import Release
from deployer.targets.helm.revisions import Revision


def headline(name: str, live: Revision | None, model: Revision) -> str:
    charts = " -> ".join(dict.fromkeys(r.chart for r in (live, model) if r and r.payload.get("chart")))
    return f"{'~' if live else '+'} release {name}" + (f" ({charts})" if charts else "")


@dataclass(frozen=True)
class Lines:
    release: Release
    fields: SecretFields
    to: Version | None = None  # the version that is put back, whose secrets may not be today's

    @classmethod
    def for_upgrade(cls, release: Release, model: Revision) -> "Lines":
        objects = [*release.manifests(model).values(), *release.manifests_of_hooks(model.hooks)]
        return cls(release, diffs.secret_fields(release.context, objects))

    def of_object(self, remark: str, before: Object | None, after: Object, *, exists: bool) -> list[str]:
        head = f"{'~' if exists else '+'} {Ref.of(after)}" + (f" ({remark})" if remark else "")
        if before is None:
            return [head]
        change = Change(after, _without_stamp(before), Action.UPDATE, _without_stamp(after))
        return [head, *diffs.change_lines(change, self.fields, self.to)[1:]]

    def of_hooks(self, live: Revision | None, model: Revision, operation: str) -> list[str]:
        """Each Job or Pod that will run, and any other hook that is new or has changed."""
        earlier = {hook.key: hook for hook in live.hooks} if live else {}
        running = [hook for when in ("pre", "post") for hook in model.hooks_for(f"{when}-{operation}")]
        lines = []
        for hook in {hook.key: hook for hook in (*running, *model.hooks)}.values():
            old = self.release.manifests_of_hooks([earlier[hook.key]] if hook.key in earlier else [])
            for manifest in self.release.manifests_of_hooks([hook]):
                before = replaced(old[0], ("metadata", "name"), Ref.of(manifest).name) if old else None
                if hook.is_work and hook in running:
                    lines += self.of_object("a hook that runs", before, manifest, exists=False)
                elif before != manifest and (live or hook in running):
                    lines += self.of_object(f"a hook for {', '.join(hook.events)}", before, manifest, exists=bool(old))
        return lines


def _without_stamp(item: Object) -> Object:
    """The remark says that the pods restart, and why."""
    if not pod_template(item):
        return item
    path = (*template_path(item["kind"]), "metadata", "annotations")
    return replaced(item, path, replaced(dig(item, *path, default={}), (restarts.STAMP,), None) or None)
