"""When an object of each built-in kind is healthy, and when it never will be. Nothing here does I/O."""

import math
import re
from dataclasses import replace
from typing import Any

from deployer.contracts.values import InstanceState, State
from deployer.kube.health import pods
from deployer.kube.health.verdicts import LAGGING, Snapshot, Verdict, creation_trouble, judge_pods, refused_pods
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


def newest_set(snapshot: Snapshot) -> Object | None:
    """By its template. While the controller only scales, or stops old pods first, the revision is still the old one."""
    alike = [child for child in snapshot.children if template_of_set(child) == template_of_set(snapshot.item)]
    return min(alike, key=lambda child: child["metadata"].get("creationTimestamp", ""), default=None)


def _lagging(snapshot: Snapshot) -> Verdict:
    """No pod is known to be of this version, so none can count for it or against it."""
    return replace(LAGGING, instances=judge_pods(snapshot, lambda pod: False, 0, complete=False).instances)


def deployment(snapshot: Snapshot) -> Verdict:
    """ProgressDeadlineExceeded outlives the rollout that earned it, so the deadline is timed here instead."""
    deadline = dig(snapshot.item, "spec", "progressDeadlineSeconds")
    newest, wanted = newest_set(snapshot), replicas(snapshot.item)
    if not snapshot.caught_up:
        return replace(_lagging(snapshot), timeout=deadline)
    if dig(snapshot.item, "spec", "paused"):
        return _not_rolling(snapshot, wanted if snapshot.children else 0, "it is paused")
    failure = condition(newest or {}, "ReplicaFailure")
    if (
        newest is None
        and (progress := condition(snapshot.item, "Progressing")).get("reason") == "ReplicaSetCreateError"
    ):
        failure = progress
    verdict = judge_pods(
        snapshot,
        lambda pod: newest is not None and dig(controller_of(pod), "uid") == uid_of(newest),
        wanted,
        complete=all(snapshot.count(key) == wanted for key in ("replicas", "updatedReplicas", "availableReplicas")),
        refusal=creation_trouble(failure) if failure else None,
        warming=snapshot.count("availableReplicas") < snapshot.count("readyReplicas"),
    )
    surge, unavailable = rolling_limits(snapshot.item, wanted)
    old_pods_are_in_the_way = verdict.reason in ("quota", "no-room") and _FULL.search(verdict.summary)
    if old_pods_are_in_the_way and not unavailable and any(not i.current for i in verdict.instances):
        verdict = replace(verdict, summary=f"{verdict.summary}\n{surge_deadlock(wanted, surge)}")
    return replace(verdict, timeout=deadline)


def _not_rolling(snapshot: Snapshot, wanted: int, why: str) -> Verdict:
    """Its controller replaces no pod, so the pods that it has are all there is to judge."""
    verdict = judge_pods(snapshot, lambda pod: True, wanted, complete=True)
    return replace(verdict, summary=f"{verdict.summary} ({why}, so they may be of an earlier version)")


def _missing_pods(snapshot: Snapshot, wanted: int) -> pods.PodFault | None:
    return (
        refused_pods(snapshot, snapshot.item)
        if sum(not pods.has_ended(pod) for pod in snapshot.pods) < wanted
        else None
    )


def replica_set(snapshot: Snapshot) -> Verdict:
    if not snapshot.caught_up:
        return _lagging(snapshot)
    wanted, failure = replicas(snapshot.item), condition(snapshot.item, "ReplicaFailure")
    refusal = creation_trouble(failure) if failure else None
    complete = snapshot.count("availableReplicas") == wanted
    return judge_pods(snapshot, lambda pod: True, wanted, complete=complete, refusal=refusal)


def is_updated(stateful_set: Object, pod: Object) -> bool:
    """The pod is of the newest revision, or the partition holds it back."""
    partition = dig(stateful_set, "spec", "updateStrategy", "rollingUpdate", "partition", default=0)
    position = int(name_of(pod).rpartition("-")[2]) - dig(stateful_set, "spec", "ordinals", "start", default=0)
    revision = labels_of(pod).get("controller-revision-hash")
    return bool(position < partition or revision == dig(stateful_set, "status", "updateRevision"))


def stateful_set(snapshot: Snapshot) -> Verdict:
    wanted = replicas(snapshot.item)
    if not snapshot.caught_up:
        return _lagging(snapshot)
    if dig(snapshot.item, "spec", "updateStrategy", "type") == "OnDelete":
        return _not_rolling(snapshot, wanted, "it updates OnDelete")
    complete = snapshot.count("replicas") == snapshot.count("availableReplicas") == wanted
    refusal = _missing_pods(snapshot, wanted)
    return judge_pods(snapshot, lambda pod: is_updated(snapshot.item, pod), wanted, complete=complete, refusal=refusal)


def is_of_generation(daemon_set: Object, pod: Object) -> bool:
    generation = annotation(daemon_set, "deprecated.daemonset.template.generation")
    return labels_of(pod).get("pod-template-generation") == generation


def has_lost_its_nodes(before: Object, snapshot: Snapshot) -> bool:
    """A change has left a DaemonSet that had pods with none. Nodes may also leave by themselves, which is no fault."""
    had_pods = dig(before, "status", "desiredNumberScheduled") and pod_template(before) != pod_template(snapshot.item)
    return bool(had_pods and snapshot.caught_up and not snapshot.count("desiredNumberScheduled"))


def daemon_set(snapshot: Snapshot) -> Verdict:
    wanted = snapshot.count("desiredNumberScheduled")
    if not snapshot.caught_up:
        return _lagging(snapshot)
    if dig(snapshot.item, "spec", "updateStrategy", "type") == "OnDelete":
        return _not_rolling(snapshot, wanted, "it updates OnDelete")
    all_updated = snapshot.count("updatedNumberScheduled") == wanted

    def is_current(pod: Object) -> bool:
        # After a rollback, pods that were never replaced are up to date with an old generation.
        return all_updated or is_of_generation(snapshot.item, pod)

    complete = snapshot.count("updatedNumberScheduled") == snapshot.count("numberAvailable") == wanted
    verdict = judge_pods(snapshot, is_current, wanted, complete=complete, refusal=_missing_pods(snapshot, wanted))
    if wanted == 0 and not verdict.instances:
        return replace(verdict, summary="no node matches it, so it has no pods")
    return verdict


def job(snapshot: Snapshot) -> Verdict:
    """Only its conditions end it: a Job that has merely started proves nothing."""
    item, failures = snapshot.item, snapshot.count("failed")
    if is_true(item, "Complete"):
        return Verdict(State.HEALTHY, "complete")
    if dig(item, "spec", "suspend"):
        return Verdict(State.BLOCKED, "it is suspended", "suspended")
    troubles = {uid_of(pod): pods.trouble(pod, snapshot.facts) for pod in snapshot.pods if not is_terminating(pod)}
    # A Job that sets its own limit decides for itself how often to try.
    own_limit = dig(item, "spec", "backoffLimit", default=_DEFAULT_BACKOFF_LIMIT) != _DEFAULT_BACKOFF_LIMIT
    own_limit |= any(dig(item, "spec", key, default=1) != 1 for key in ("completions", "podFailurePolicy"))
    instances = []
    for pod in (pod for pod in snapshot.pods if uid_of(pod) in troubles):
        found = pods.instance(pod, snapshot.ref.name, True, troubles[uid_of(pod)], snapshot.facts)
        state = InstanceState.STARTING if found.state is InstanceState.HEALTHY else found.state
        crashes = max(found.crashes, failures if pods.phase(pod) == "Failed" else 0)
        instances.append(replace(found, state=state, crashes=0 if own_limit else crashes))
    deadline = dig(item, "spec", "activeDeadlineSeconds")
    verdict = Verdict(
        State.PROGRESSING, "running", "", instances, snapshot.count("succeeded"), deadline and deadline + 30
    )
    if ended := next((condition(item, end) for end in ("Failed", "FailureTarget") if is_true(item, end)), None):
        detail = next((f"; {i.label}: {i.detail}" for i in instances if i.detail), "")
        return replace(verdict, state=State.FAILED, summary=f"failed: {explain(ended)}{detail}", reason="job-failed")
    if any(pods.phase(pod) == "Running" for pod in snapshot.pods):
        return verdict
    if problem := next(filter(None, troubles.values()), None) or _missing_pods(snapshot, 1):
        return verdict.troubled_by(problem)
    return replace(verdict, summary=f"{failures} attempts have failed" if failures else "starting")


def pod(snapshot: Snapshot) -> Verdict:
    item = snapshot.item
    if pods.phase(item) == "Succeeded" and is_one_off(item):
        return Verdict(State.HEALTHY, "complete")
    if pods.has_ended(item):
        instance = pods.instance(item, snapshot.ref.name, True, None, snapshot.facts)
        return Verdict(State.FAILED, f"failed: {instance.detail}", "crashed", [instance])
    verdict = judge_pods(snapshot, lambda pod: True, 1, complete=not is_one_off(item))
    if is_one_off(item) and verdict.state is State.PROGRESSING:
        return replace(verdict, summary="running")
    return verdict


def claim(snapshot: Snapshot) -> Verdict:
    phase = dig(snapshot.item, "status", "phase")
    if phase == "Bound":
        return Verdict(State.HEALTHY)
    if phase == "Lost":
        return Verdict(State.FAILED, "its volume is lost", "volume")
    events = snapshot.facts.events(snapshot.item)
    last = events[-1] if events else {}
    if last.get("reason") in ("WaitForFirstConsumer", "WaitForPodScheduled") or snapshot.facts.binds_late(
        snapshot.item
    ):
        return Verdict(State.HEALTHY, "it will be bound when a pod uses it")
    if pods.is_being_provisioned(events):
        return Verdict(State.PROGRESSING, "its volume is being provisioned")
    return Verdict(State.BLOCKED, f"not bound: {explain(last) or 'no volume matches it'}", "volume")


def service(snapshot: Snapshot) -> Verdict:
    item = snapshot.item
    if dig(item, "spec", "type") != "LoadBalancer" or dig(item, "status", "loadBalancer", "ingress"):
        return Verdict(State.HEALTHY)
    events = snapshot.facts.events(item)
    warnings = [event for event in events if event.get("type") == "Warning"]
    if events and not warnings:
        return Verdict(State.PROGRESSING, "waiting for its load balancer")
    why = explain(warnings[-1]) if warnings else "no controller has started on it"
    return Verdict(State.BLOCKED, f"it has no load balancer: {why}", "load-balancer")


def definition(snapshot: Snapshot) -> Verdict:
    if (names := condition(snapshot.item, "NamesAccepted")).get("status") == "False":
        return Verdict(State.FAILED, explain(names), "definition")
    if is_true(snapshot.item, "Established"):
        return Verdict(State.HEALTHY)
    return Verdict(State.PROGRESSING, "not established yet")


def cron_job(snapshot: Snapshot) -> Verdict:
    """Its runs are not waited for: the next may be a month away, and the last was of another version."""
    return Verdict(State.HEALTHY, "suspended" if dig(snapshot.item, "spec", "suspend") else "scheduled")
