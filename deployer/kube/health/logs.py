"""The tails of the logs that explain a pod's trouble."""

from functools import partial

from deployer.errors import Evidence, Refused, Transient, Unreachable
from deployer.kube.client.cluster import PODS, Cluster
from deployer.kube.health import pods
from deployer.kube.health.log_redaction import hide_secrets_of
from deployer.kube.objects.model import Object, dig, name_of
from deployer.retry import Retry

_LOG = {"tailLines": 30, "limitBytes": 64_000}
_LOG_SECONDS = 2.5


def log_evidence(cluster: Cluster, pod: Object) -> list[Evidence]:
    hide_secrets_of(cluster, pod)
    evidence, statuses = [], pods.statuses(pod)
    running = [status for status in statuses if dig(status, "state", "running")]
    unready = [s for s in statuses if not s.get("ready") and (s in running or _has_crashed(s))]
    for status in unready + [s for s in statuses if _has_crashed(s) and s not in unready] or running:
        if text := _log(cluster, pod, status) or dig(status, "lastState", "terminated", "message"):
            evidence.append(Evidence(f"log of container {status['name']} in pod {name_of(pod)}", text))
    return evidence


def _has_crashed(status: Object) -> bool:
    return bool(dig(status, "state", "terminated", "exitCode") or dig(status, "lastState", "terminated"))


def _log(cluster: Cluster, pod: Object, status: Object) -> str:
    """The kubelet removes a crashed run once the next has ended, and for a moment still looks for the log there."""
    retry = Retry(cluster.context.clock)
    retry.patience = _LOG_SECONDS
    try:
        return retry.read(partial(_log_now, cluster, pod, status))
    except Unreachable:
        return ""


def _log_now(cluster: Cluster, pod: Object, status: Object) -> str:
    """Of the run that crashed, or else of the other."""
    path = PODS.path(pod["metadata"]["namespace"], name_of(pod)) + "/log"
    crashed_before = dig(status, "lastState", "terminated") and not dig(status, "state", "terminated")
    brief, complaint = Retry(cluster.context.clock), ""  # a node that is down must not hold up the rollback
    gone = False
    for previous in ("true", "") if crashed_before else ("", "true"):
        query = {**_LOG, "container": status["name"], "previous": previous}
        try:
            answer = brief.read(partial(cluster.api.open, "GET", path, query=query))
        except Refused as error:
            if not complaint and error.reason != "rejected":
                complaint = f"(it cannot be read: {error.cause})"
            continue
        text = answer.data.decode(errors="replace").rstrip()
        if text.startswith("unable to retrieve container logs"):
            gone = True
        elif text:
            return text
    if gone and not complaint and _has_crashed(status):
        raise Transient("the kubelet has just replaced the log")
    return complaint
