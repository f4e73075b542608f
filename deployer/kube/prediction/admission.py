"""The server's dry run of one pod of a workload, which shows what admission makes of it."""

import re
from dataclasses import dataclass, field

from deployer.errors import Refused, Transient
from deployer.kube.client.api import ApiError
from deployer.kube.client.cluster import PODS, Cluster
from deployer.kube.objects import resources
from deployer.kube.objects.model import Object, dig, entries, mapping, pod_template
from deployer.kube.prediction.rollouts import Rollout

# Only built-in admission, by the kind that configures it. A webhook or a policy may turn down a pod for having no
# controller, or for who sends it, and that says nothing about the workload's own.
_REFUSALS = {
    "Namespace": re.compile(r"violates PodSecurity.*", re.S),
    "LimitRange": re.compile(
        r"\[?((minimum|maximum) \S+ usage per|\S+ max limit to request ratio per) (Container|Pod).*"
        r"|\[?spec\.\w+\[\d+\]\.resources\.requests: Invalid value: \S+ must be less than or equal to.*",
        re.S,
    ),
    "ResourceQuota": re.compile(r"failed quota: \S+ must specify.*", re.S),
}
_PREAMBLE = re.compile(r'(pods|Pod) "[^"]*" is (forbidden|invalid): ')
_REQUESTED = re.compile(r"exceeded quota: \S+ requested: (\S+), used")


@dataclass(frozen=True)
class Answer:
    spec: Object | None = None  # of the pod as it was admitted
    refusal: str = ""  # one that the workload's own pods would get too
    refused_by: str = ""  # a kind
    charges: resources.Amounts = field(default_factory=dict)  # against the lines of a quota that is full now


def try_pod(rollout: Rollout, cluster: Cluster, *, default_account: bool) -> Answer:
    """One attempt, since a webhook that is down must not hold up the run."""
    path, pod = PODS.path(rollout.ref.namespace), pod_of(rollout, default_account=default_account)
    try:
        return Answer(cluster.api.call("POST", path, pod, {"dryRun": "All"}, quiet=True)["spec"])
    except ApiError as error:
        return read_refusal(error.cause)
    except (Refused, Transient):
        return Answer()


def read_refusal(message: str) -> Answer:
    text = _PREAMBLE.sub("", message, count=1)
    if requested := _REQUESTED.match(text):
        pairs = (pair.partition("=") for pair in requested[1].split(","))
        return Answer(charges={line: resources.quantity(amount) for line, _, amount in pairs})
    return next((Answer(None, text, kind) for kind, words in _REFUSALS.items() if words.match(text)), Answer())


def pod_of(rollout: Rollout, *, default_account: bool) -> Object:
    """`default_account` stands in for one that does not exist yet."""
    spec, template = dict(rollout.spec), pod_template(rollout.workload)
    claims = [dig(claim, "metadata", "name") for claim in entries(rollout.workload, "spec", "volumeClaimTemplates")]
    spec["volumes"] = [volume for volume in entries(spec, "volumes") if volume.get("name") not in claims]
    spec["volumes"] += [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]
    if default_account:
        spec |= {"serviceAccountName": None, "serviceAccount": None}
    metadata: Object = {part: mapping(template, "metadata", part) for part in ("labels", "annotations")}
    metadata["name"] = f"{rollout.ref.name[:40].rstrip('.-')}-dry-run"
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
