"""What an object's kind says about when it is applied, and how safely it is removed."""

import re

from deployer.kube.objects.model import Object, Ref, annotation, dig, group_of, is_built_in, pod_template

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
_DATA = {"Namespace", "CustomResourceDefinition", "PersistentVolume", "PersistentVolumeClaim"}
_PASSIVE = _DATA | {"ConfigMap", "Secret", "ServiceAccount", "Role", "ClusterRole"} | set(_TIERS[0].split())
_PASSIVE_CUSTOM = {("snapshot.storage.k8s.io", "VolumeSnapshot"), ("image.openshift.io", "ImageStream")}
# Custom kinds that only route, watch, scale or permit, known by their API group or by how their name ends.
_STATELESS_GROUP = re.compile(
    r"(gateway|policy)\.networking\.k8s\.io|(networking|security|telemetry)\.istio\.io|traefik\.(io|containo\.us)"
    r"|(apps|authorization|build|console|quota|route|security|template)\.openshift\.io"
)
_STATELESS_KIND = re.compile(
    r"(Route|Route(TCP|UDP)|Ingress|HTTPProxy|VirtualService|Middleware|BackendConfig|FrontendConfig"
    r"|Monitor|Monitoring|Probe|Scrape|ScrapeConfig|Rules?|Policy|PolicyBinding|Autoscaler|ScaledObject)$"
)
# Deleting a BackupPolicy or a RetentionRule may delete what it governs.
_ABOUT_DATA = re.compile("Backup|Snapshot|Retention|Lifecycle|Archive|Storage|Volume|Bucket|Database|Replication")


def tier(ref: Ref) -> int:
    if ref.type == ("image.openshift.io", "ImageStream"):  # before the DeploymentConfigs that it triggers
        return WORKLOAD_TIER
    return _TIER.get(ref.kind, WORKLOAD_TIER) if is_built_in(ref.group) else CUSTOM_TIER


def is_active(ref: Ref) -> bool:
    """It runs, routes or grants something, rather than waiting to be used."""
    return ref.kind not in _PASSIVE if is_built_in(ref.group) else ref.type not in _PASSIVE_CUSTOM


def is_stateless(group: str, kind: str) -> bool:
    """Whether a custom kind is known to hold no data, so that applying an object again restores all of it."""
    return bool(_STATELESS_GROUP.fullmatch(group) or (_STATELESS_KIND.search(kind) and not _ABOUT_DATA.search(kind)))


def holds_data(item: Object) -> bool:
    """Whether deleting it may lose something for good. A custom resource may, unless it is known not to."""
    group, kind = group_of(item["apiVersion"]), item["kind"]
    if not is_built_in(group):
        return not is_stateless(group, kind)
    return kind in _DATA or dig(item, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted") == "Delete"


def asks_to_stay(item: Object) -> bool:
    return "keep" in (annotation(item, "helm.sh/resource-policy"), annotation(item, "deployer/prune"))


def is_one_off(item: Object) -> bool:
    """It runs to completion."""
    kind = group_of(item["apiVersion"]), item["kind"]
    if kind == ("", "Pod"):
        return bool(dig(item, "spec", "restartPolicy", default="Always") != "Always")
    return kind == ("batch", "Job")


def has_lasting_pods(item: Object) -> bool:
    return bool(pod_template(item)) and not is_one_off(item) and item["kind"] != "CronJob"


def holds_back(workload: Object) -> str | None:
    """Why a new pod template would reach none of its pods."""
    strategy = dig(workload, "spec", "updateStrategy")
    if dig(workload, "spec", "paused"):
        return "is paused"
    if dig(strategy, "type") == "OnDelete":
        return "updates OnDelete"
    partition, count = dig(strategy, "rollingUpdate", "partition"), dig(workload, "spec", "replicas", default=1)
    if isinstance(partition, int) and isinstance(count, int) and 0 < count <= partition:
        return f"has the partition {partition} and {count} replicas"
    return None
