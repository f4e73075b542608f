"""Running a chart's Job on copies of its config, so that the promotion finds it done.

A Job's pods cannot be changed, so Helm would have to make one that names the copies again, and it would run twice.
A copy of the Job does the work instead. The Job itself is made with no pod to start, and is given the finished ones.
"""

from collections.abc import Sequence

from deployer.kube.client.cluster import PODS, Cluster
from deployer.kube.delivery.applier import Applier
from deployer.kube.delivery.canary import copies
from deployer.kube.delivery.canary.traffic import await_briefly
from deployer.kube.kinds import jobs
from deployer.kube.objects.model import (
    Object,
    Ref,
    annotation,
    controller_of,
    dig,
    labels_of,
    pod_template,
    replaced,
    uid_of,
)
from deployer.kube.objects.selectors import selector_text
from deployer.kube.pruning.removal import delete_all
from deployer.targets.helm import server_side
from deployer.targets.helm.hooks import let_finish
from deployer.targets.helm.release import Release

STAGED = "deployer/staged"  # on a Job: the attempt that started it
_UNCOUNTED = "batch.kubernetes.io/job-tracking"  # the Job controller counts a finished pod that has this finalizer


def staged(manifest: Object, attempt: str) -> Object:
    return jobs.with_held_ttl(replaced(manifest, ("metadata", "annotations", STAGED), attempt))


def start(reading_copies: Object, release: Release) -> Object:
    """Returns the copy."""
    cluster, attempt = release.cluster, release.context.journal.attempt
    copy = staged(copies.copy_of(reading_copies), attempt)
    if annotation(cluster.find(Ref.of(copy)), STAGED) != attempt:
        remove_copies([Ref.of(reading_copies)], cluster)
        cluster.apply(copy, force=True)
    return copy


def take_over(manifest: Object, release: Release, applier: Applier) -> None:
    """From its copy, which has succeeded. Can be repeated after a kill."""
    cluster, ref = release.cluster, Ref.of(manifest)
    if (copy := cluster.find(copies.copy_ref(ref))) is None:
        return
    manifest = staged(manifest, release.context.journal.attempt)
    if cluster.find(ref) is None:
        idle = replaced(manifest, ("spec", "completions"), dig(copy, "spec", "completions"))
        server_side.apply_as_helm(replaced(idle, ("spec", "parallelism"), 0), release)
    waiting = f"waiting for {ref} to count the pods that did its work"
    await_briefly(cluster, lambda: None if dig(cluster.find(ref), "status", "startTime") else waiting)
    if job := cluster.find(ref):
        _give_pods(copy, job, cluster)
    await_briefly(cluster, lambda: None if jobs.succeeded(cluster.find(ref) or {}) else waiting)
    server_side.apply_as_helm(manifest, release)
    applier.await_healthy([manifest])
    delete_all([copy], cluster)


def is_idle(job: Object) -> bool:
    """It was made to take over from its copy, and has not."""
    return bool(dig(job, "spec", "parallelism") == 0)


def remove_copies(refs: Sequence[Ref], cluster: Cluster) -> None:
    found = [item for item in map(cluster.find, map(copies.copy_ref, refs)) if item and copies.is_canary(item)]
    let_finish(found, cluster)
    delete_all(found, cluster)


def _give_pods(copy: Object, job: Object, cluster: Cluster) -> None:
    ref = Ref.of(job)
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": ref.name, "uid": uid_of(job), "controller": True}
    for pod in list(cluster.items(PODS, ref.namespace, selector_text(copy["spec"]["selector"]))):
        if jobs.succeeded(pod) and dig(controller_of(pod), "uid") == uid_of(copy):
            finalizers = sorted({*dig(pod, "metadata", "finalizers", default=()), _UNCOUNTED})
            marks = {"labels": labels_of(pod_template(job)), "ownerReferences": [owner], "finalizers": finalizers}
            cluster.patch(pod, {"metadata": marks})
