"""When an object of each built-in kind is healthy, and when it never will be. Nothing here does I/O."""

import math
import re
from dataclasses import replace
from typing import Any

from deployer.contracts.values import InstanceState, State
from deployer.kube.health import pods
from deployer.kube.health.verdicts import Scene, Verdict, creation_trouble, judge_pods, refused_pods
from deployer.kube.objects.model import (
    Object,
    annotation,
    condition,
    controller_of,
    dig,
    explain,
    is_terminating,
    is_true,
    labels_of,
    name_of,
    pod_template,
    replaced,
    uid_of,
)
from deployer.kube.objects.traits import is_one_off

_DEFAULT_BACKOFF_LIMIT = 6
_FULL = re.compile("exceeded quota|Insufficient|Too many pods|anti-affinity|free ports|topology spread")
_LAGGING = Verdict(State.PROGRESSING, "its controller has not seen this version yet")


def replicas(item: Object) -> int:
    return int(dig(item, "spec", "replicas", default=1))


def share(amount: Any, total: int, round_up: bool) -> int:
    """A count, or a percentage of the total."""
    if not str(amount).endswith("%"):
        return int(amount)
    exact = int(amount[:-1]) * total / 100
    return math.ceil(exact) if round_up else math.floor(exact)


def rolling_limits(deployment: Object, count: int) -> tuple[int, int]:
    """How many pods it may add, and how many it may take down, while it rolls."""
    strategy = dig(deployment, "spec", "strategy")
    if dig(strategy, "type") == "Recreate":
        return 0, count
    surge = share(dig(strategy, "rollingUpdate", "maxSurge", default="25%"), count, round_up=True)
    unavailable = share(dig(strategy, "rollingUpdate", "maxUnavailable", default="25%"), count, round_up=False)
    return surge, unavailable or int(surge == 0)


def surge_deadlock(count: int, surge: int) -> str:
    return (
        f"It has no room to surge: with {count} replicas, maxSurge is {surge} and maxUnavailable is 0, so it must"
        f" start pod number {count + 1} before it may stop an old one. Make room for one more, or set maxUnavailable: 1"
    )


def template_of_set(replica_set: Object) -> Object:
    return replaced(pod_template(replica_set), ("metadata", "labels", "pod-template-hash"), None)


def newest_set(scene: Scene) -> Object | None:
    """By its template. While the controller only scales, or stops old pods first, the revision is still the old one."""
    alike = [child for child in scene.children if template_of_set(child) == template_of_set(scene.item)]
    return min(alike, key=lambda child: child["metadata"].get("creationTimestamp", ""), default=None)


def _lagging(scene: Scene) -> Verdict:
    """No pod is known to be of this version, so none can count for it or against it."""
    return replace(_LAGGING, instances=judge_pods(scene, lambda pod: False, 0, complete=False).instances)


def deployment(scene: Scene) -> Verdict:
    """ProgressDeadlineExceeded outlives the rollout that earned it, so the deadline is timed here instead."""
    deadline = dig(scene.item, "spec", "progressDeadlineSeconds")
    newest, wanted = newest_set(scene), replicas(scene.item)
    if not scene.caught_up:
        return replace(_lagging(scene), timeout=deadline)
    if dig(scene.item, "spec", "paused"):
        return _not_rolling(scene, wanted if scene.children else 0, "it is paused")
    failure = condition(newest or {}, "ReplicaFailure")
    if newest is None and (progress := condition(scene.item, "Progressing")).get("reason") == "ReplicaSetCreateError":
        failure = progress
    verdict = judge_pods(
        scene,
        lambda pod: newest is not None and dig(controller_of(pod), "uid") == uid_of(newest),
        wanted,
        complete=all(scene.count(key) == wanted for key in ("replicas", "updatedReplicas", "availableReplicas")),
        refusal=creation_trouble(failure) if failure else None,
        warming=scene.count("availableReplicas") < scene.count("readyReplicas"),
    )
    surge, unavailable = rolling_limits(scene.item, wanted)
    old_pods_are_in_the_way = verdict.reason in ("quota", "no-room") and _FULL.search(verdict.summary)
    if old_pods_are_in_the_way and not unavailable and any(not i.current for i in verdict.instances):
        verdict = replace(verdict, summary=f"{verdict.summary}\n{surge_deadlock(wanted, surge)}")
    return replace(verdict, timeout=deadline)


def _not_rolling(scene: Scene, wanted: int, why: str) -> Verdict:
    """Its controller replaces no pod, so the pods that it has are all there is to judge."""
    verdict = judge_pods(scene, lambda pod: True, wanted, complete=True)
    return replace(verdict, summary=f"{verdict.summary} ({why}, so they may be of an earlier version)")


def _missing_pods(scene: Scene, wanted: int) -> pods.Trouble | None:
    return refused_pods(scene, scene.item) if sum(not pods.has_ended(pod) for pod in scene.pods) < wanted else None


def replica_set(scene: Scene) -> Verdict:
    if not scene.caught_up:
        return _lagging(scene)
    wanted, failure = replicas(scene.item), condition(scene.item, "ReplicaFailure")
    refusal = creation_trouble(failure) if failure else None
    complete = scene.count("availableReplicas") == wanted
    return judge_pods(scene, lambda pod: True, wanted, complete=complete, refusal=refusal)


def is_updated(stateful_set: Object, pod: Object) -> bool:
    """The pod is of the newest revision, or the partition holds it back."""
    partition = dig(stateful_set, "spec", "updateStrategy", "rollingUpdate", "partition", default=0)
    position = int(name_of(pod).rpartition("-")[2]) - dig(stateful_set, "spec", "ordinals", "start", default=0)
    revision = labels_of(pod).get("controller-revision-hash")
    return bool(position < partition or revision == dig(stateful_set, "status", "updateRevision"))


def stateful_set(scene: Scene) -> Verdict:
    wanted = replicas(scene.item)
    if not scene.caught_up:
        return _lagging(scene)
    if dig(scene.item, "spec", "updateStrategy", "type") == "OnDelete":
        return _not_rolling(scene, wanted, "it updates OnDelete")
    complete = scene.count("replicas") == scene.count("availableReplicas") == wanted
    refusal = _missing_pods(scene, wanted)
    return judge_pods(scene, lambda pod: is_updated(scene.item, pod), wanted, complete=complete, refusal=refusal)


def is_of_generation(daemon_set: Object, pod: Object) -> bool:
    generation = annotation(daemon_set, "deprecated.daemonset.template.generation")
    return labels_of(pod).get("pod-template-generation") == generation


def has_lost_its_nodes(before: Object, scene: Scene) -> bool:
    """A change has left a DaemonSet that had pods with none. Nodes may also leave by themselves, which is no fault."""
    had_pods = dig(before, "status", "desiredNumberScheduled") and pod_template(before) != pod_template(scene.item)
    return bool(had_pods and scene.caught_up and not scene.count("desiredNumberScheduled"))


def daemon_set(scene: Scene) -> Verdict:
    wanted = scene.count("desiredNumberScheduled")
    if not scene.caught_up:
        return _lagging(scene)
    if dig(scene.item, "spec", "updateStrategy", "type") == "OnDelete":
        return _not_rolling(scene, wanted, "it updates OnDelete")
    all_updated = scene.count("updatedNumberScheduled") == wanted

    def is_current(pod: Object) -> bool:
        # After a rollback, pods that were never replaced are up to date with an old generation.
        return all_updated or is_of_generation(scene.item, pod)

    complete = scene.count("updatedNumberScheduled") == scene.count("numberAvailable") == wanted
    verdict = judge_pods(scene, is_current, wanted, complete=complete, refusal=_missing_pods(scene, wanted))
    if wanted == 0 and not verdict.instances:
        return replace(verdict, summary="no node matches it, so it has no pods")
    return verdict


def job(scene: Scene) -> Verdict:
    """Only its conditions end it: a Job that has merely started proves nothing."""
    item, failures = scene.item, scene.count("failed")
    if is_true(item, "Complete"):
        return Verdict(State.HEALTHY, "complete")
    if dig(item, "spec", "suspend"):
        return Verdict(State.BLOCKED, "it is suspended", "suspended")
    troubles = {uid_of(pod): pods.trouble(pod, scene.facts) for pod in scene.pods if not is_terminating(pod)}
    # A Job that sets its own limit decides for itself how often to try.
    own_limit = dig(item, "spec", "backoffLimit", default=_DEFAULT_BACKOFF_LIMIT) != _DEFAULT_BACKOFF_LIMIT
    own_limit |= any(dig(item, "spec", key, default=1) != 1 for key in ("completions", "podFailurePolicy"))
    instances = []
    for pod in (pod for pod in scene.pods if uid_of(pod) in troubles):
        found = pods.instance(pod, scene.ref.name, True, troubles[uid_of(pod)], scene.facts)
        state = InstanceState.STARTING if found.state is InstanceState.HEALTHY else found.state
        crashes = max(found.crashes, failures if pods.phase(pod) == "Failed" else 0)
        instances.append(replace(found, state=state, crashes=0 if own_limit else crashes))
    deadline = dig(item, "spec", "activeDeadlineSeconds")
    verdict = Verdict(State.PROGRESSING, "running", "", instances, scene.count("succeeded"), deadline and deadline + 30)
    if ended := next((condition(item, end) for end in ("Failed", "FailureTarget") if is_true(item, end)), None):
        detail = next((f"; {i.label}: {i.detail}" for i in instances if i.detail), "")
        return replace(verdict, state=State.FAILED, summary=f"failed: {explain(ended)}{detail}", reason="job-failed")
    if any(pods.phase(pod) == "Running" for pod in scene.pods):
        return verdict
    if problem := next(filter(None, troubles.values()), None) or _missing_pods(scene, 1):
        return verdict.troubled_by(problem)
    return replace(verdict, summary=f"{failures} attempts have failed" if failures else "starting")


def pod(scene: Scene) -> Verdict:
    item = scene.item
    if pods.phase(item) == "Succeeded" and is_one_off(item):
        return Verdict(State.HEALTHY, "complete")
    if pods.has_ended(item):
        instance = pods.instance(item, scene.ref.name, True, None, scene.facts)
        return Verdict(State.FAILED, f"failed: {instance.detail}", "crashed", [instance])
    verdict = judge_pods(scene, lambda pod: True, 1, complete=not is_one_off(item))
    if is_one_off(item) and verdict.state is State.PROGRESSING:
        return replace(verdict, summary="running")
    return verdict


def claim(scene: Scene) -> Verdict:
    phase = dig(scene.item, "status", "phase")
    if phase == "Bound":
        return Verdict(State.HEALTHY)
    if phase == "Lost":
        return Verdict(State.FAILED, "its volume is lost", "volume")
    events = scene.facts.events(scene.item)
    last = events[-1] if events else {}
    if last.get("reason") in ("WaitForFirstConsumer", "WaitForPodScheduled") or scene.facts.binds_late(scene.item):
        return Verdict(State.HEALTHY, "it will be bound when a pod uses it")
    if pods.is_being_provisioned(events):
        return Verdict(State.PROGRESSING, "its volume is being provisioned")
    return Verdict(State.BLOCKED, f"not bound: {explain(last) or 'no volume matches it'}", "volume")


def service(scene: Scene) -> Verdict:
    item = scene.item
    if dig(item, "spec", "type") != "LoadBalancer" or dig(item, "status", "loadBalancer", "ingress"):
        return Verdict(State.HEALTHY)
    events = scene.facts.events(item)
    warnings = [event for event in events if event.get("type") == "Warning"]
    if events and not warnings:
        return Verdict(State.PROGRESSING, "waiting for its load balancer")
    why = explain(warnings[-1]) if warnings else "no controller has started on it"
    return Verdict(State.BLOCKED, f"it has no load balancer: {why}", "load-balancer")


def definition(scene: Scene) -> Verdict:
    if (names := condition(scene.item, "NamesAccepted")).get("status") == "False":
        return Verdict(State.FAILED, explain(names), "definition")
    if is_true(scene.item, "Established"):
        return Verdict(State.HEALTHY)
    return Verdict(State.PROGRESSING, "not established yet")


def cron_job(scene: Scene) -> Verdict:
    """Its runs are not waited for: the next may be a month away, and the last was of another version."""
    return Verdict(State.HEALTHY, "suspended" if dig(scene.item, "spec", "suspend") else "scheduled")
