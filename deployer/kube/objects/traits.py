"""What an object's kind says about when it is applied, and how safely it is removed."""

from deployer.kube.objects.model import Object, Ref, annotation, dig, is_built_in

_TIERS = (
    "Namespace CustomResourceDefinition PriorityClass StorageClass RuntimeClass IngressClass",
    "ResourceQuota LimitRange NetworkPolicy ServiceAccount Role ClusterRole PersistentVolume",
    "ConfigMap Secret PersistentVolumeClaim RoleBinding ClusterRoleBinding",
    "Service",  # before the pods, which learn of Services when they start
    "",  # workloads, and whatever else is built in
    "",  # custom resources, whose operator may be one of those
    "APIService MutatingWebhookConfiguration ValidatingWebhookConfiguration ValidatingAdmissionPolicyBinding",
)
_TIER = {kind: number for number, kinds in enumerate(_TIERS) for kind in kinds.split()}
WORKLOAD_TIER, CUSTOM_TIER = 4, 5
_DATA = {
    "Namespace",
    "CustomResourceDefinition",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "VolumeSnapshot",
    "ImageStream",
}
_PASSIVE = _DATA | {"ConfigMap", "Secret", "ServiceAccount", "Role", "ClusterRole"} | set(_TIERS[0].split())


def tier(ref: Ref) -> int:
    if ref.type == ("image.openshift.io", "ImageStream"):  # before the DeploymentConfigs that it triggers
        return WORKLOAD_TIER
    return _TIER.get(ref.kind, WORKLOAD_TIER) if is_built_in(ref.group) else CUSTOM_TIER


def is_active(ref: Ref) -> bool:
    """It runs, routes or grants something, rather than waiting to be used."""
    return ref.kind not in _PASSIVE


def holds_data(item: Object) -> bool:
    claims = dig(item, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted")
    return item["kind"] in _DATA or claims == "Delete"


def asks_to_stay(item: Object) -> bool:
    return "keep" in (annotation(item, "helm.sh/resource-policy"), annotation(item, "deployer/prune"))


def is_one_off(item: Object) -> bool:
    """It runs to completion."""
    kind = Ref.of(item).type
    ends = dig(item, "spec", "restartPolicy", default="Always") != "Always"
    return kind == ("batch", "Job") or (kind == ("", "Pod") and ends)
