"""Asking the server, and each kind, what it has against a change. Nothing here writes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from deployer import parallel
from deployer.contracts.values import Finding
from deployer.kube.delivery.applier import Applier
from deployer.kube.delivery.diffs import differences
from deployer.kube.kinds.base import Action, Change
from deployer.kube.objects.model import Ref, annotation, dig, entries, is_terminating
from deployer.kube.objects.ownership import HELM_RELEASE, Owner, was_applied, went_to_helm

GUARDS = {
    "field-conflict": "takes fields from another controller or tool, which may set them back",
    "immutable-field": "deletes an object and makes it again, with the downtime that this brings",
    "delete-data": "deletes a namespace, volume, claim, definition or custom resource, or fields of a definition",
    "other-namespace": "deploys objects that name another namespace than the step's",
    "no-room-to-surge": "starts a rollout that a quota will not let finish",
    "not-rolled-out": "reports success while the pods still run the earlier version",
    "selects-nothing": "leaves a Service or a DaemonSet that has pods with none",
    "adopts-pods": "lets a ReplicationController adopt and replace pods that no rollback can bring back",
    "counts-canaries": "starts canaries that a disruption budget takes for stable pods",
    "cordon": "cordons the node of a pod while it is recreated, as `cordon: true` in a plan does",
}
_SHOWN = 20


def examine(changes: Sequence[Change], applier: Applier, origins: Mapping[Ref, str]) -> list[Finding]:
    """Completes the changes with the server's dry run."""
    due = [change for change in changes if change.action is not Action.NONE]
    redefined = {
        (dig(change.manifest, "spec", "group"), dig(change.manifest, "spec", "names", "kind")): [
            version.get("name") for version in entries(change.manifest, "spec", "versions")
        ]
        for change in due
        if change.ref.kind == "CustomResourceDefinition"
    }

    def examine_one(change: Change) -> None:
        kind, api_version = applier.kind_of(change.ref), change.manifest["apiVersion"]
        if api_version.rpartition("/")[2] in redefined.get(change.ref.type, ()):
            change.remark = "not validated, since its definition is applied with it"
        elif applier.cluster.resource(change.manifest) is None:
            message = f"the cluster has no kind {change.ref.kind} in {api_version}"
            later = applier.context.policy.follows
            change.findings.append(Finding("unknown-kind", f"{message}, yet" if later else message, warning=later))
        else:
            kind.validate(change, applier)
            change.findings += () if change.findings else kind.preflight(change, applier)
        change.findings += _ownership_findings(change, applier)
        if _only_lost_a_field(change, applier):
            change.action = Action.NONE

    parallel.each(examine_one, due)
    findings = [
        replace(finding, message=f"{origins[change.ref]}: {finding.message}")
        for change in due
        for finding in change.findings
    ]
    return _shortened(findings)


def _only_lost_a_field(change: Change, applier: Applier) -> bool:
    """Someone else manages a field now, but has it as the manifest says."""
    live, result = change.live, change.result
    if not (live and result) or change.remark or not was_applied(change.manifest, live) or went_to_helm(live):
        return False
    return Owner.of(live) == applier.owner and not is_terminating(live) and not any(differences(live, result))


def _ownership_findings(change: Change, applier: Applier) -> list[Finding]:
    ref, findings, asked = change.ref, [], applier.settings.namespace
    if asked and ref.namespace not in ("", asked):
        findings.append(Finding("other-namespace", f"{ref} is for the namespace {ref.namespace}, not {asked}"))
    other = Owner.of(change.live) if change.live else None
    if other and (other.plan, other.namespace) != (applier.owner.plan, applier.owner.namespace):
        message = f"{ref} belongs to the plan `{other.plan}` in the namespace {other.namespace}"
        findings.append(Finding("other-owner", message))
    elif (
        change.live and (release := annotation(change.live, HELM_RELEASE)) and (not other or went_to_helm(change.live))
    ):
        findings.append(Finding("other-owner", f"{ref} belongs to the Helm release `{release}`"))
    return findings


def _shortened(findings: Sequence[Finding]) -> list[Finding]:
    """The first few of each guard, so that every guard still gets its say."""
    kept: list[Finding] = []
    for guard, warning in dict.fromkeys((finding.guard, finding.warning) for finding in findings):
        alike = [finding for finding in findings if (finding.guard, finding.warning) == (guard, warning)]
        kept += alike[:_SHOWN]
        if alike[_SHOWN:]:
            kept.append(replace(alike[0], message=f"and {len(alike) - _SHOWN} more like it"))
    return kept
