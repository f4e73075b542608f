"""The health of a set of objects, whoever applied them, and the watches that announce a change in it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from deployer.contracts.values import Instance, InstanceState, Observation, Signal, State
from deployer.errors import Evidence, Refused, Unreachable
from deployer.kube.client.cluster import Cluster, Resource
from deployer.kube.client.watches import Watch
from deployer.kube.health import builtin, evicted_pods, pods
from deployer.kube.health.custom.rules import by_rule, rule_for
from deployer.kube.health.diagnosis import log_evidence
from deployer.kube.health.snapshot import Survey
from deployer.kube.health.verdicts import Scene, Verdict, combine
from deployer.kube.kinds.base import Kind
from deployer.kube.objects.model import (
    Object,
    Ref,
    controller_of,
    dig,
    is_built_in,
    is_terminating,
    name_of,
    pod_template,
    uid_of,
)
from deployer.kube.objects.traits import is_one_off
from deployer.kube.settings import HealthRule

# Is given a manifest and its live object; a verdict from it stands in for the kind's own.
Override = Callable[[Object, Object | None], Verdict | None]
# Events that say nothing which the watched objects will not.
_ROUTINE = {"Scheduled", "Pulled", "Created", "Started", "SuccessfulCreate", "SuccessfulDelete", "ScalingReplicaSet"}


class Monitor:
    def __init__(self, cluster: Cluster, rules: Sequence[HealthRule], kind_of: Callable[[Ref], Kind]) -> None:
        self.cluster = cluster
        self.scenes: dict[Ref, Scene] = {}  # the latest of each object
        self.verdicts: dict[Ref, Verdict] = {}  # of the last look
        self.pods: dict[str, Object] = {}  # by instance ID
        self.saved: dict[Ref, list[Evidence]] = {}  # of pods that their controller may delete at any moment
        self._changed: set[Ref] = set()  # custom resources that were just applied, whose status may lag
        self._pod_specs: dict[Ref, Object] = {}  # as the server answered our apply
        self._saved_at: set[tuple[str, int]] = set()
        self._rules = rules
        self.kind_of = kind_of
        self._settled: set[tuple[str, int]] | None = None
        self._dead: set[str] = set()
        self._casualties: dict[str, Object] = {}  # written by the watches
        self._daemon_sets: dict[Ref, Object] = {}  # as they were first seen
        self._involved: set[str] = set()
        self._names: set[str] = set()
        self._watches: dict[tuple[Resource, str], Watch] = {}

    def applied(self, answer: Object) -> None:
        """Learn of an object that this run has just written."""
        ref, resource = Ref.of(answer), self.cluster.resource(answer)
        if ref.group == "apps":
            self._pod_specs[ref] = dig(pod_template(answer), "spec")
        elif not is_built_in(ref.group) and (answer.get("status") or (resource and resource.has_status)):
            self._changed.add(ref)

    def judges(self, manifest: Object) -> bool:
        """Whether there is more to its health than that it exists."""
        ref = Ref.of(manifest)
        return self.kind_of(ref).has_health or rule_for(ref, self._rules) is not None

    def observe(
        self,
        manifests: Sequence[Object],
        override: Override | None = None,
        fetched: Mapping[Ref, Object] | None = None,
    ) -> Observation:
        """`manifests` need only say which object each is. `fetched` are live objects that were just read."""
        try:
            return self._look(manifests, override, fetched)
        except Refused as error:
            if self._settled is None:
                raise
            raise Unreachable(error.cause) from error  # a token that expires midway says nothing about the version

    def _look(
        self, manifests: Sequence[Object], override: Override | None, fetched: Mapping[Ref, Object] | None
    ) -> Observation:
        judged = {Ref.of(manifest): manifest for manifest in manifests if self.judges(manifest)}
        live = self.cluster.fetch(judged.values()) if fetched is None else fetched
        survey = Survey(self.cluster)
        verdicts = {}
        for ref, manifest in judged.items():
            other = override(manifest, live.get(ref)) if override else None
            verdicts[ref] = other or self._judge(ref, live.get(ref), survey)
        self.verdicts = verdicts
        self._involved |= survey.involved
        return self._timed_here(combine(list(verdicts.items()), len(manifests)))

    def remove_failed_pods(self) -> None:
        """Those that ended in this run, of a version that is over. No controller deletes them."""
        for scene in self.scenes.values():
            over = {uid_of(child) for child in scene.children if dig(child, "spec", "replicas") == 0}
            for pod in scene.pods:
                if pods.phase(pod) == "Failed" and not is_terminating(pod) and dig(controller_of(pod), "uid") in over:
                    with suppress(Refused):
                        self.cluster.delete(pod)

    def signals(self, manifests: Sequence[Object]) -> list[Signal]:
        places = set()
        for manifest in filter(self.judges, manifests):
            ref = Ref.of(manifest)
            self._names.add(ref.name)
            if resource := self.cluster.resource(manifest):
                places.add((resource, ref.namespace))
            if ref.namespace:
                places |= {(watched, ref.namespace) for watched in self.kind_of(ref).watched}
        for place in places - self._watches.keys():
            self._watches[place] = Watch(self.cluster.api, *place, self._matters)
        return [self._watches[place] for place in places]

    def _matters(self, item: Object) -> bool:
        if "involvedObject" in item:
            uid = item["involvedObject"].get("uid")
            repeated = item.get("reason") in ("Unhealthy", "BackOff") and item.get("count", 1) > 1
            return not repeated and item.get("reason") not in _ROUTINE and (uid in self._involved or uid in self.pods)
        if evicted_pods.is_one(item):
            self._casualties[uid_of(item)] = item
        owner = controller_of(item) or {"uid": None, "name": ""}
        # By name too, for the pods of a ReplicaSet that no look has seen yet.
        names = (name_of(item), owner["name"], owner["name"].rpartition("-")[0])
        return owner["uid"] in self._involved or not self._names.isdisjoint(names)

    def _judge(self, ref: Ref, live: Object | None, survey: Survey) -> Verdict:
        if live is None:
            return Verdict(State.BLOCKED, "it does not exist", "missing")
        if is_terminating(live):
            return Verdict(State.BLOCKED, "it is being deleted", "missing")
        if ref in self._pod_specs and self._pod_specs[ref] != dig(pod_template(live), "spec"):
            return Verdict(State.SUPERSEDED, "someone else has changed its pods since", "superseded")
        kind, rule = self.kind_of(ref), rule_for(ref, self._rules)
        scene = kind.scene(live, survey)
        if ref not in self.scenes and not is_one_off(live):  # evictions before we came are nobody's crashes
            self._dead |= {uid_of(pod) for pod in scene.pods if pods.has_ended(pod)}
        self.scenes[ref] = scene = replace(scene, pods=[pod for pod in scene.pods if uid_of(pod) not in self._dead])
        self.pods |= {uid_of(pod): pod for pod in scene.pods}
        if ref.kind == "Job":
            self._save_logs(scene, survey)
        verdict = self._in_hindsight(scene, kind.judge(scene))
        if rule:
            verdict = replace(by_rule(scene, rule), instances=verdict.instances)
        if ref in self._changed and verdict.state is State.HEALTHY and not verdict.instances:
            # As an instance it must stay healthy for a while, in which its controller can object.
            return replace(verdict, instances=[Instance(uid_of(live), str(ref), InstanceState.HEALTHY, ref.name)])
        return verdict

    def _in_hindsight(self, scene: Scene, verdict: Verdict) -> Verdict:
        """With what no single look shows."""
        if scene.ref.type == ("apps", "DaemonSet"):
            before = self._daemon_sets.setdefault(scene.ref, scene.item)
            if builtin.has_lost_its_nodes(before, scene) and not self.cluster.context.allows("selects-nothing"):
                summary = "it had pods, and now no node matches it. If that is meant: --allow selects-nothing"
                return replace(verdict, state=State.FAILED, summary=summary, reason="selects-nothing")
        seen = dict(self._casualties)
        lost = evicted_pods.as_instances(scene, seen.values()) if verdict.state is not State.HEALTHY else []
        self.pods |= {instance.id: seen[instance.id] for instance in lost}
        return replace(verdict, instances=[*verdict.instances, *lost])

    def _save_logs(self, scene: Scene, survey: Survey) -> None:
        """A Job deletes its pod at its deadline, and when it gives up restarting the containers in place."""
        for pod in scene.pods[:1]:
            crash = uid_of(pod), pods.crashes(pod)
            at_risk = is_terminating(pod) or (crash[1] and dig(pod, "spec", "restartPolicy") == "OnFailure")
            if at_risk and crash not in self._saved_at:
                self._saved_at.add(crash)
                if logs := log_evidence(survey.cluster, pod):
                    self.saved[scene.ref] = logs

    def _timed_here(self, seen: Observation) -> Observation:
        """A node's clock may be wrong, so it vouches only for pods that were healthy before we came."""
        if self._settled is None:
            self._settled = {(i.id, i.crashes) for i in seen.instances if i.state is InstanceState.HEALTHY}
        self._settled -= {(i.id, i.crashes) for i in seen.instances if i.state is not InstanceState.HEALTHY}
        instances = [i if (i.id, i.crashes) in self._settled else replace(i, healthy_for=None) for i in seen.instances]
        return replace(seen, instances=instances)
