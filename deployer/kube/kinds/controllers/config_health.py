"""The health of a DeploymentConfig, and of what comes with one. Nothing here does I/O.

Its conditions outlive the rollout that earned them, and `Complete` does not mean that the pods are ready.
So the verdict is on the controller that has its template, and on that one's pods.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from deployer.contracts.values import InstanceState, State
from deployer.kube.health import pods
from deployer.kube.health.builtin import replicas
from deployer.kube.health.verdicts import Snapshot, Verdict, creation_trouble, judge_pods, refused_pods
from deployer.kube.kinds.controllers import deadlock, history, triggers
from deployer.kube.kinds.controllers.history import History
from deployer.kube.kinds.controllers.related import DESIRED
from deployer.kube.objects.model import (
    Object,
    annotation,
    condition,
    controller_of,
    dig,
    entries,
    explain,
    labels_of,
    name_of,
    uid_of,
)

HELPER_LABEL = "openshift.io/deployer-pod-for.name"
_TIMEOUT = 600


@dataclass(frozen=True)
class ConfigSnapshot(Snapshot):
    helpers: Sequence[Object] = ()  # the deployer and hook pods of the latest rollout
    streams: triggers.Streams = field(default_factory=dict)
    deployer_log: str = ""  # only while the counts allow a deadlock

    @property
    def history(self) -> History:
        return History(self.item, self.children)


def size_of(config: Object) -> int:
    return int(dig(config, "spec", "replicas", default=0))


def hook_of(pod: Object) -> str | None:
    kind = labels_of(pod).get("openshift.io/deployer-pod.type", "")
    return f"the {kind.removeprefix('hook-')} hook" if kind.startswith("hook-") else None


def possible_deadlock(rollouts: History) -> str | None:
    """The legacy updater never gets to shrink the old controller, so its count is as it was at the start."""
    latest, old = rollouts.latest, rollouts.active
    if not (latest and old and history.phase(latest) == "Running"):
        return None
    desired = annotation(latest, DESIRED) or ""
    return deadlock.predicted(history.config_of(latest), replicas(old), int(desired) if desired.isdecimal() else 0)


def deadlocked(snapshot: ConfigSnapshot) -> str | None:
    numbers, words = possible_deadlock(snapshot.history), deadlock.announced(snapshot.deployer_log)
    return f'hangs at "{words}": {numbers}. No timeout helps; scaling first does' if numbers and words else None


def has_failed(snapshot: ConfigSnapshot) -> bool:
    """The latest rollout has failed, or is bound to."""
    latest = snapshot.history.latest
    return bool(latest and (history.phase(latest) == "Failed" or history.is_cancelled(latest) or deadlocked(snapshot)))


def deployment_config(snapshot: Snapshot) -> Verdict:
    assert isinstance(snapshot, ConfigSnapshot)
    rollouts = snapshot.history
    current = rollouts.current
    if dig(snapshot.item, "spec", "paused") and not (current and history.is_in_flight(current)):
        verdict = _pods_of(snapshot, rollouts.active, replicas(rollouts.active) if rollouts.active else 0, done=True)
        return replace(verdict, summary=f"{verdict.summary} (it is paused, so they may be of an earlier version)")
    behind = [t for t in triggers.of(snapshot.item) if t.automatic and t.is_behind(snapshot.streams)]
    if current is None or behind:
        return not_started(snapshot)
    if history.phase(current) == "Failed":
        return _failed(snapshot, current)
    if history.is_in_flight(current):
        return _in_flight(snapshot, current)
    if dig(snapshot.item, "spec", "test"):
        verdict = _pods_of(snapshot, None, 0, done=True)
        return replace(verdict, summary=f"the test rollout {name_of(current)} passed, and keeps no pods")
    return _pods_of(snapshot, current, size_of(snapshot.item), done=True)


def _pods_of(snapshot: Snapshot, controller: Object | None, wanted: int, done: bool) -> Verdict:
    failure = condition(controller or {}, "ReplicaFailure")
    available, ready = (dig(controller, "status", key, default=0) for key in ("availableReplicas", "readyReplicas"))
    return judge_pods(
        snapshot,
        lambda pod: controller is not None and dig(controller_of(pod), "uid") == uid_of(controller),
        wanted,
        complete=done and available == wanted,
        refusal=creation_trouble(failure) if failure else None,
        warming=available < ready,
    )


def not_started(snapshot: ConfigSnapshot) -> Verdict:
    verdict = _pods_of(snapshot, None, size_of(snapshot.item), done=False)

    def blocked(summary: str, reason: str) -> Verdict:
        return replace(verdict, state=State.BLOCKED, summary=summary, reason=reason)

    for trigger in (trigger for trigger in triggers.of(snapshot.item) if trigger.is_behind(snapshot.streams)):
        if trigger.is_empty(snapshot.streams):
            return blocked(f"its trigger has no image: the image stream tag {trigger} does not exist", "image")
        if trigger.automatic and trigger.newest(snapshot.streams):
            return replace(verdict, summary=f"waiting for its trigger to bring the image of {trigger}")
        if trigger.automatic:
            return blocked(f"its trigger has not brought an image from {trigger}", "image")
    if blank := [name for name, image in triggers.images(snapshot.item).items() if not image]:
        return blocked(f"container {blank[0]} has no image, so OpenShift starts no rollout", "image")
    if (progress := condition(snapshot.item, "Progressing")).get("reason") == "ReplicationControllerCreateError":
        return verdict.troubled_by(creation_trouble(progress))
    if snapshot.caught_up and (snapshot.history.latest or not snapshot.history.version):
        return blocked("no rollout has its template, and no trigger starts one", "not-rolled-out")
    return replace(verdict, summary="waiting for its rollout to start")


def _failed(snapshot: ConfigSnapshot, current: Object) -> Verdict:
    verdict = replace(_pods_of(snapshot, current, size_of(snapshot.item), done=False), state=State.FAILED)
    rollout, why = f"the rollout {name_of(current)}", annotation(current, history.STATUS_REASON) or ""
    if history.is_cancelled(current):
        return replace(verdict, summary=f"{rollout} was cancelled ({why})", reason="cancelled")
    for pod in snapshot.helpers:
        if (hook := hook_of(pod)) and pods.phase(pod) == "Failed" and not _is_ignored(pod, current):
            return replace(verdict, summary=f"{hook} of {rollout} failed: {pods.last_crash(pod)}", reason="hook-failed")
    # Unless something has overwritten it, the status reason only says what began the rollout.
    detail = "its deployer pod gave up" if not why or why.endswith(" change") else why
    return replace(verdict, summary=f"{rollout} failed: {detail}", reason="rollout-failed")


def _parameters(controller: Object) -> Object:
    return history.parameters(history.config_of(controller))


def _is_ignored(hook: Object, controller: Object) -> bool:
    return bool(dig(_parameters(controller), name_of(hook).rpartition("-")[2], "failurePolicy") == "Ignore")


def _in_flight(snapshot: ConfigSnapshot, current: Object) -> Verdict:
    verdict = _pods_of(snapshot, current, size_of(snapshot.item), done=False)
    if hang := deadlocked(snapshot):
        return replace(verdict, state=State.FAILED, summary=f"the rollout {name_of(current)} {hang}", reason="deadlock")
    patience = _parameters(current).get("timeoutSeconds") or _TIMEOUT
    working = [pod for pod in snapshot.helpers if not pods.has_ended(pod)]
    hooks = [pod for pod in working if hook_of(pod)]
    # A hook that is retried counts its crashes as any pod does, and is never something to check.
    retried = [pods.instance(pod, name_of(pod), True, None, snapshot.facts) for pod in hooks if pods.crashes(pod)]
    verdict = replace(
        verdict,
        instances=[*verdict.instances, *(replace(i, state=InstanceState.STARTING) for i in retried)],
        progress=(verdict.progress, uid_of(current), history.phase(current), len(snapshot.helpers), len(hooks)),
        # A little sooner than OpenShift, which deletes the pods that would explain it.
        timeout=max(patience, _TIMEOUT) if hooks else patience - min(10, patience / 10),
    )
    if verdict.state is not State.PROGRESSING:
        return verdict
    for pod in working:
        if problem := pods.trouble(pod, snapshot.facts):
            return verdict.troubled_by(replace(problem, text=f"pod {name_of(pod)}: {problem.text}"))
    if not snapshot.helpers and (refusal := _deployer_refused(snapshot, current)):
        return verdict.troubled_by(refusal)
    doing = f"running {hook_of(hooks[0])}" if hooks else verdict.summary
    return replace(verdict, summary=f"rollout {name_of(current)}: {doing}")


def _deployer_refused(snapshot: Snapshot, current: Object) -> pods.PodFault | None:
    """OpenShift reports it on the config, where the events of earlier rollouts are too."""
    refusal = refused_pods(snapshot, snapshot.item)
    return refusal if refusal and f"{name_of(current)}-deploy" in refusal.text else None


def image_stream(snapshot: Snapshot) -> Verdict:
    """Each tag that is imported from a registry has been, for its present spec."""
    seen = {tag.get("tag"): tag for tag in entries(snapshot.item, "status", "tags")}
    for tag in entries(snapshot.item, "spec", "tags"):
        if dig(tag, "from", "kind") != "DockerImage" or tag.get("reference"):
            continue
        name, since = tag.get("name"), tag.get("generation") or 0
        reports = (entries(seen.get(name), key)[:1] for key in ("items", "conditions"))
        imported, failures = ([r for r in found if r.get("generation", 0) >= since] for found in reports)
        if not imported and failures and failures[0].get("status") == "False":
            return Verdict(State.FAILED, f"the tag {name} cannot be imported: {explain(failures[0])}", "image")
        if not imported:
            return Verdict(State.PROGRESSING, f"importing the tag {name}")
    return Verdict(State.HEALTHY)


def route(snapshot: Snapshot) -> Verdict:
    """With several routers, one that admits it is enough."""
    answers = [condition({"status": router}, "Admitted") for router in entries(snapshot.item, "status", "ingress")]
    if answers and all(answer.get("status") == "False" for answer in answers):
        return Verdict(State.BLOCKED, f"no router admits it: {explain(answers[0])}", "not-admitted")
    return Verdict(State.HEALTHY)
