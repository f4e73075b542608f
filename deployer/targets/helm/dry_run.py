"""The revision that Helm would make of a chart. Nothing here writes."""

import json
from collections.abc import Sequence
from functools import partial

from deployer.errors import Refused, Unreachable
from deployer.kube.objects.model import Object, Ref, annotation
from deployer.targets.helm.binary import NO_VALIDATION, Command, Helm
from deployer.targets.helm.charts import Chart
from deployer.targets.helm.parts import Part, joined
from deployer.targets.helm.revisions import Revision, in_place


def dry_run(
    chart: Chart, helm: Helm, revisions: Sequence[Revision], *, kinds_to_come: bool, validate: bool
) -> Revision:
    """Where Helm cannot tell yet, the chart as it renders with no cluster."""
    command = chart.upgrade("--dry-run=server", "--output=json")
    if kinds_to_come or not validate:
        command = command.plus(NO_VALIDATION)
    if not (revisions and revisions[-1].is_pending):
        try:
            return chart.ask_masked(command, partial(_ask, helm), _texts)
        except Refused as error:
            if isinstance(error, Unreachable) or not (kinds_to_come and "no matches for kind" in error.cause):
                raise
    hooks = [part for part in chart.parts if annotation(part.manifest, "helm.sh/hook")]
    info = {"status": "pending-upgrade" if in_place(revisions) else "pending-install"}
    manifest = joined(part for part in chart.parts if part not in hooks)
    content = {"chart": {"metadata": chart.metadata}, "manifest": manifest, "hooks": list(map(_as_hook, hooks))}
    number = max((revision.number for revision in revisions), default=0) + 1
    return Revision.unstored({"version": number, "info": info, **content})


def _texts(revision: Revision) -> list[str]:
    return [revision.manifest, *(str(hook.fields.get("manifest")) for hook in revision.hooks), revision.notes]


def _ask(helm: Helm, command: Command) -> Revision:
    try:
        answer = helm.ask(command)
    except Refused as error:
        if "invalid ownership metadata" not in error.cause:
            raise
        answer = helm.ask(command.plus("--take-ownership"))  # the guard decides
    try:
        return Revision.unstored(json.loads(answer))
    except (ValueError, KeyError, TypeError):
        raise Refused("helm", "Helm's dry run did not print a release as JSON") from None


def _as_hook(part: Part) -> Object:
    def listed(key: str) -> list[str]:
        return (annotation(part.manifest, f"helm.sh/{key}") or "").replace(",", " ").split()

    ref, rules = Ref.of(part.manifest), {"events": listed("hook"), "delete_policies": listed("hook-delete-policy")}
    path = part.text.partition("\n")[0].removeprefix("# Source: ")
    return {"name": ref.name, "kind": ref.kind, "path": path, "manifest": part.text, **rules}
