"""A release's hook Jobs and Pods: how far they got, which are dead, and running those that a killed Helm did not."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime

from deployer.contracts.values import Observation, State
from deployer.errors import Failed, Refused
from deployer.kube.client.cluster import EVENTS, PODS, Cluster, Resource
from deployer.kube.health import pods
from deployer.kube.health.cluster_view import ClusterView
from deployer.kube.health.logs import log_evidence
from deployer.kube.health.monitor import Monitor
from deployer.kube.kinds import jobs
from deployer.kube.kinds.catalog import kind_of
from deployer.kube.objects.model import Object, Ref, annotation, controller_of, dig, event_time, labels_of, moment
from deployer.kube.pruning.removal import delete_all
from deployer.targets.helm.release import Release
from deployer.targets.helm.revisions import Hook, Revision

JOBS = Resource("batch/v1", "Job", "jobs")
_HOOK = "helm.sh/hook"


def is_at_work(item: Object, cluster: Cluster) -> bool:
    """Some container of it runs now, or is about to."""
    if jobs.is_finished(item):
        return False
    snapshot = kind_of(Ref.of(item)).snapshot(item, ClusterView(cluster))
    if not snapshot.pods:
        return snapshot.facts.now < moment(item["metadata"]["creationTimestamp"]) + 3
    alive = [pod for pod in snapshot.pods if not pods.has_ended(pod)]
    if any(dig(status, "state", "running") for pod in alive for status in pods.statuses(pod)):
        return True
    succeeding = any(pods.phase(pod) == "Succeeded" for pod in snapshot.pods)
    return succeeding or any(not pods.crashes(pod) and not pods.trouble(pod, snapshot.facts) for pod in alive)


def ended_well(ref: Ref, since: float, cluster: Cluster) -> bool:
    """For a Job that has been deleted, by the event that outlives it."""
    about = f"involvedObject.kind=Job,involvedObject.name={ref.name}"
    events = sorted(cluster.items(EVENTS, ref.namespace, fields=about), key=event_time) if ref.kind == "Job" else []
    uid = dig(events[-1], "involvedObject", "uid") if events else None
    latest = [event for event in events if event["involvedObject"].get("uid") == uid]
    return any(event.get("reason") == "Completed" and event_time(event) >= int(since) for event in latest)


def let_finish(items: Sequence[Object], cluster: Cluster) -> None:
    """Work that runs is never killed."""

    def look() -> Observation:
        busy = [ref for ref, item in cluster.fetch(items).items() if is_at_work(item, cluster)]
        if busy:
            return Observation(State.PROGRESSING, f"waiting for the earlier {busy[0]} to finish", progress=len(busy))
        return Observation(State.HEALTHY, "no earlier Job is running")

    if items and look().state is not State.HEALTHY:
        try:
            cluster.context.wait(look)
        except Failed as failure:
            raise Refused("job-running", failure.cause, retryable=True) from failure


class Hooks:
    def __init__(self, release: Release, monitor: Monitor) -> None:
        self._release = release
        self._monitor = monitor
        self._cluster = release.cluster
        self._context = release.context

    def existing(self, revisions: Sequence[Revision]) -> dict[Ref, Object]:
        """The Jobs and Pods that these revisions ran, and those of forgotten ones that carry the release's labels."""
        ran = [hook for revision in revisions for hook in revision.hooks if hook.is_work and hook.phase]
        found = self._cluster.fetch(self._release.manifests_of_hooks(ran))
        if any(hook.is_work for revision in revisions for hook in revision.hooks):
            name = self._release.name
            for resource in (JOBS, PODS):
                for labels in (
                    f"app.kubernetes.io/instance={name},app.kubernetes.io/managed-by=Helm",
                    f"release={name},heritage=Helm",
                ):
                    found |= {Ref.of(i): i for i in self._cluster.items(resource, self._cluster.namespace, labels)}
        return {ref: item for ref, item in found.items() if self._is_ours(item)}

    def _is_ours(self, item: Object) -> bool:
        """A test is someone's `helm test`, and another release may have used the same name since."""
        events, labels = annotation(item, _HOOK), labels_of(item)
        theirs = labels.get("app.kubernetes.io/instance") or labels.get("release") or self._release.name
        return bool(events) and "test" not in str(events) and not controller_of(item) and self._release.name in theirs

    def remove_dead(self) -> None:
        """One that never started would run whenever there is room, against whatever is live by then."""
        found = self.existing(self._release.revisions()).values()
        dead = [item for item in found if not jobs.succeeded(item) and not is_at_work(item, self._cluster)]
        if dead:
            self._context.say(f"removing dead hooks: {', '.join(str(Ref.of(item)) for item in dead[:10])}")
            delete_all(dead, self._cluster)

    def make_way(self, coming: Sequence[Hook]) -> None:
        """Helm would kill an earlier hook of the same name while it runs, or else fail because it exists."""
        existing = self.existing(self._release.revisions())
        let_finish(list(existing.values()), self._cluster)
        self.remove_dead()
        blocked = self._release.manifests_of_hooks(h for h in coming if "before-hook-creation" not in h.policies)
        delete_all([existing[ref] for ref in map(Ref.of, blocked) if ref in existing], self._cluster)

    def outcome(self, hook: Hook) -> bool | None:
        """Whether a hook that was started has succeeded; None if it is gone without a trace."""
        manifests = self._release.manifests_of_hooks([hook])
        found, since = self._cluster.fetch(manifests), moment(dig(hook.fields, "last_run", "started_at"))
        if any(hook.is_work and not jobs.succeeded(item) for item in found.values()):
            return False
        return all(ref in found or ended_well(ref, since, self._cluster) for ref in map(Ref.of, manifests)) or None

    def concluded(self, revision: Revision, known_good: Collection[str]) -> list[Object]:
        """The revision's hooks, with the end of those that Helm did not see. It calls one failed that it lost."""

        def conclude(hook: Hook) -> Object:
            if hook.phase in ("", "Succeeded"):
                return hook.fields
            if outcome := hook.key in known_good or self.outcome(hook):
                return _with_phase(hook.fields, "Succeeded")
            return _with_phase(hook.fields, "Unknown") if outcome is False and hook.phase == "Running" else hook.fields

        return [conclude(hook) for hook in revision.hooks]

    def save_logs(self) -> None:
        """A hook with the policy `hook-failed` takes its log with it."""
        for ref, snapshot in self._monitor.snapshots.items():
            crashed = [pod for pod in snapshot.pods if pods.crashes(pod) or pods.phase(pod) == "Failed"]
            wanted = crashed and annotation(snapshot.item, _HOOK) and ref not in self._monitor.saved
            if wanted and (logs := log_evidence(self._cluster, crashed[0])):
                self._monitor.saved[ref] = logs

    def run_rest(self, revision: Revision, event: str, done: Collection[str]) -> Revision:
        """Helm runs all hooks or none, so after a kill the remaining ones are run from here, by its rules."""
        hooks = revision.hooks_for(event)
        rest = [hook for hook in hooks if not (hook.is_work and hook.key in done)]
        for hook in rest:
            self._context.say(f"running the {event} hook {hook}")
            manifests = self._release.manifests_of_hooks([hook])
            if hook.is_work:
                let_finish(manifests, self._cluster)
                delete_all(list(self._cluster.fetch(manifests).values()), self._cluster)
            revision = self._record(revision, hook, "Running")
            for manifest in manifests:
                self._cluster.apply(manifest, force=True)
            if hook.is_work:
                self._await(manifests)
            revision = self._record(revision, hook, "Succeeded")
        spent = self._release.manifests_of_hooks(hook for hook in hooks if "hook-succeeded" in hook.policies)
        found = self._cluster.fetch(m for m in spent if m["kind"] != "CustomResourceDefinition")
        delete_all(list(found.values()), self._cluster)
        return revision

    def _await(self, manifests: Sequence[Object]) -> None:
        self._context.wait(lambda: self._monitor.observe(manifests), self._monitor.signals(manifests))

    def _record(self, revision: Revision, hook: Hook, phase: str) -> Revision:
        now = datetime.fromtimestamp(max(self._cluster.api.now(), revision.started + 0.001), UTC).isoformat()
        fields = revision.hooks[hook.position].fields
        changed = _with_phase({**fields, "last_run": {"started_at": now}} if phase == "Running" else fields, phase)
        hooks = [changed if other.position == hook.position else other.fields for other in revision.hooks]
        return self._release.amend(revision, hooks=hooks)


def _with_phase(fields: Object, phase: str) -> Object:
    return {**fields, "last_run": {**fields["last_run"], "phase": phase}}
