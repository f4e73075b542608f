"""Putting the rules to one step. It asks little while all looks well, and more before it raises an alarm."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from deployer import parallel
from deployer.caching import cached_property
from deployer.contracts.values import WOULD_FAIL, Finding
from deployer.kube.client.cluster import PODS, QUOTAS, Cluster, Resource
from deployer.kube.health.custom.rules import rule_for
from deployer.kube.health.requirements import Requirement
from deployer.kube.kinds.base import Change
from deployer.kube.objects import order, resources
from deployer.kube.objects.model import DAEMON_SET, Object, Ref, entries, is_built_in, labels_of, mapping, name_of
from deployer.kube.objects.traits import is_stateless
from deployer.kube.prediction import admission, autoscalers, quotas, references, scheduling
from deployer.kube.prediction.lookups import LIMIT_RANGES, Lookups
from deployer.kube.prediction.rollouts import Obstacle, Rollout, account_of, is_due, is_workload, rollout_of
from deployer.kube.settings import HealthRule

_FEW = 3  # with more rollouts than this, a dry-run pod needs a reason
_SHOWN = 10


@dataclass(frozen=True)
class PlannedChanges:
    """What a run is about to do to one cluster."""

    changes: Sequence[Change]  # one for each object of the step, and for each hook that is due
    canaries: Mapping[Ref, int] = field(default_factory=dict)  # the most pods of each Deployment's copy
    others: Sequence[Change] = ()  # of steps that go before or beside it
    has_unknown_steps: bool = False  # such as a command, which may bring anything
    rules: Sequence[HealthRule] = ()  # a workload that has one may be healthy without pods


def predict(planned: PlannedChanges, cluster: Cluster) -> list[Finding]:
    """An obstacle counts if it holds for the workload both as it is written and as the server's dry run stored it.

    The first lacks what webhooks and other managers add. The second may keep what Helm is going to remove.
    """
    scalers = [change for change in planned.changes if "scaleTargetRef" in mapping(change.manifest, "spec")]
    due = [change for change in planned.changes if is_due(change) and is_workload(change)]
    written = [replace(rollout_of(c, scalers), canaries=planned.canaries.get(c.ref, 0)) for c in due]
    written = [replace(r, count=0, has_new_pods=False) if rule_for(r.ref, planned.rules) else r for r in written]
    if not any(rollout.starts_pods for rollout in written):
        return []
    lookups = Lookups(cluster)
    stored = [replace(rollout, workload=rollout.change.result or rollout.workload) for rollout in written]
    found = _Predictor(planned, stored, lookups).obstacles()
    if found and any(change.result and change.live for change in due):
        confirmed = {obstacle[:2] for obstacle in _Predictor(planned, written, lookups).obstacles()}
        found = [obstacle for obstacle in found if obstacle[:2] in confirmed]
    found = sorted(dict.fromkeys(found), key=lambda obstacle: obstacle.pending)
    return [Finding(WOULD_FAIL, obstacle.text, pending=obstacle.pending) for obstacle in found[:_SHOWN]]


class _Predictor:
    def __init__(self, planned: PlannedChanges, rollouts: Sequence[Rollout], lookups: Lookups) -> None:
        self._planned = planned
        self._rollouts = rollouts
        self._lookups = lookups
        self._plan = [*planned.changes, *planned.others]
        self._due = [change for change in self._plan if is_due(change)]
        self._own = {change.ref: change for change in planned.changes}
        self._elsewhere = {change.ref for change in planned.others if is_due(change)}
        self._elsewhere |= {
            change.ref for change in planned.changes if change is not self._own[change.ref]
        }  # by a hook
        self._answers: dict[Rollout, admission.Answer] = {}

    def obstacles(self) -> list[Obstacle]:
        starting = [rollout for rollout in self._rollouts if rollout.starts_pods and self._has_nodes(rollout)]
        new = [rollout for rollout in starting if rollout.has_new_pods]
        found = [obstacle for rollout in new for obstacle in self._missing_own_keys(rollout)]
        if self._planned.has_unknown_steps:
            return found
        namespaces = sorted({rollout.ref.namespace for rollout in starting})
        self._read_ahead(new, namespaces)
        for rollout in new:
            found += [*self._missing(rollout), *self._refused(rollout), *self._unschedulable(rollout)]
        return found + [obstacle for namespace in namespaces for obstacle in self._over_quota(namespace)]

    def _read_ahead(self, new: Sequence[Rollout], namespaces: Sequence[str]) -> None:
        """All that a good deploy needs, at once."""
        lookups = self._lookups
        needed = {needed.ref for rollout in new for needed in self._foreign_needs(rollout)}
        reads: list[Callable[[], object]] = [lookups.some_nodes, *(partial(lookups.get, ref) for ref in needed)]
        reads += [partial(lookups.items, QUOTAS, namespace) for namespace in namespaces]
        reads += [partial(self._answer, r) for r in new if len(new) <= _FEW or self._is_policed(r.ref.namespace)]
        parallel.each(lambda read: read(), reads)

    def _is_policed(self, namespace: str) -> bool:
        found = self._lookups.namespace(namespace)
        if found is None or labels_of(found).get("pod-security.kubernetes.io/enforce", "privileged") != "privileged":
            return True
        return any(self._lookups.items(resource, namespace) for resource in (LIMIT_RANGES, QUOTAS))

    def _has_nodes(self, rollout: Rollout) -> bool:
        if rollout.ref.type != DAEMON_SET:
            return True
        return any(scheduling.has_a_node(rollout.spec, n()) for n in (self._lookups.some_nodes, self._lookups.nodes))

    def _changes(self, kind: str, namespace: str) -> bool:
        """Whether the run changes that namespace, or an object of that kind which bears on it."""
        refs = (change.ref for change in self._due if change.ref.kind == kind)
        return any(ref.name == namespace if kind == "Namespace" else ref.namespace in ("", namespace) for ref in refs)

    def _missing_own_keys(self, rollout: Rollout) -> Iterator[Obstacle]:
        for needed in references.needed_by(rollout):
            config = self._own.get(needed.ref)
            may_be_patched = self._planned.has_unknown_steps and config is not None and bool(config.live)
            is_shared = needed.ref in self._elsewhere or may_be_patched
            if config and not is_shared and (found := references.in_own_config(rollout, needed, config, self._plan)):
                yield found

    def _foreign_needs(self, rollout: Rollout) -> list[Requirement]:
        return [n for n in references.needed_by(rollout) if n.ref not in self._own and n.ref not in self._elsewhere]

    def _missing(self, rollout: Rollout) -> Iterator[Obstacle]:
        admitted = self._answers.get(rollout, admission.Answer()).spec
        for needed in self._foreign_needs(rollout):
            found = self._lookups.get(needed.ref)
            if found is None or (admitted and not references.still_names(admitted, needed.ref)):
                continue
            obstacle = references.in_cluster(rollout, needed, found, self._plan)
            if obstacle and self._lookups.namespace(rollout.ref.namespace) != {}:  # a new one may be furnished
                yield obstacle

    def _answer(self, rollout: Rollout) -> admission.Answer:
        """Empty where today's admission is not the one that the pods will meet."""
        if rollout not in self._answers:
            namespace, account = rollout.ref.namespace, account_of(rollout.spec)
            is_new = any(c.ref == ("", "ServiceAccount", namespace, account) and not c.live for c in self._due)
            if self._brings_mutation or any(self._changes(kind, namespace) for kind in ("LimitRange", "RuntimeClass")):
                self._answers[rollout] = admission.Answer()
            else:
                self._answers[rollout] = admission.try_pod(rollout, self._lookups.cluster, default_account=is_new)
        return self._answers[rollout]

    @cached_property
    def _brings_mutation(self) -> bool:
        """A new webhook, or a policy for one, may change the pods."""
        refs = (change.ref for change in self._due)
        return any(r.kind.startswith("Mutating") or r.group.endswith(("kyverno.io", "gatekeeper.sh")) for r in refs)

    def _refused(self, rollout: Rollout) -> Iterator[Obstacle]:
        answer, namespace = self._answers.get(rollout, admission.Answer()), rollout.ref.namespace
        if not answer.refusal or self._changes(answer.refused_by, namespace):
            return
        if self._changes("Namespace", namespace) and self._lookups.may_mutate_pods():
            return  # a new label may turn a webhook on
        if answer.refused_by == "Namespace" and "security.openshift.io" in self._lookups.groups():
            return  # there a pod's security context is filled in according to who creates it
        yield Obstacle(rollout.ref, "admission", f"{rollout.ref} would be refused pods: {answer.refusal}")

    def _new_pod(self, rollout: Rollout) -> quotas.NewPod:
        """As it was admitted, or else as near to that as can be worked out."""
        answer, namespace = self._answer(rollout), rollout.ref.namespace
        if answer.spec and not self._changes("Namespace", namespace):
            return quotas.NewPod(answer.spec)
        spec = resources.with_defaults(rollout.spec, self._as_they_will_be(LIMIT_RANGES, namespace))
        if name := spec.get("runtimeClassName"):
            ref = Ref("node.k8s.io", "RuntimeClass", "", str(name))
            runtime = next((c.manifest for c in self._due if c.ref == ref), None) or self._lookups.get(ref)
            if not runtime:
                return quotas.NewPod(spec, is_certain=False)
            spec["overhead"] = mapping(runtime, "overhead", "podFixed")
            spec["tolerations"] = entries(spec, "tolerations") + entries(runtime, "scheduling", "tolerations")
        return quotas.NewPod(spec, not (self._brings_mutation or self._lookups.may_mutate_pods()), answer.charges)

    def _as_they_will_be(self, resource: Resource, namespace: str) -> list[Object]:
        """Without those that change at another time than the pods start. What the step drops goes only afterwards."""
        found = {name_of(item): item for item in self._lookups.items(resource, namespace) or ()}
        first = min(order.position_of(rollout.change.manifest) for rollout in self._rollouts)
        for change in (c for c in self._due if (c.ref.kind, c.ref.namespace) == (resource.kind, namespace)):
            live = found.pop(change.ref.name, {})
            if change.ref not in self._elsewhere and order.position_of(change.manifest) <= first:
                found[change.ref.name] = {**change.manifest, "status": live.get("status")}
        return list(found.values())

    def _unschedulable(self, rollout: Rollout) -> Iterator[Obstacle]:
        lookups, spec = self._lookups, self._answers.get(rollout, admission.Answer()).spec
        if not spec and self._changes("LimitRange", rollout.ref.namespace):
            spec = self._new_pod(rollout).spec
        if not scheduling.unschedulable(spec or rollout.spec, lookups.some_nodes()):
            return
        pod = self._new_pod(rollout)
        unfit = scheduling.unschedulable(pod.spec, lookups.nodes()) if pod.is_certain else None
        if not unfit or (not unfit.needs_hardware and self._may_prepare_nodes(rollout)):
            return
        names = (name for change in self._due for name in (change.ref.name, change.ref.group))
        if not (autoscalers.names_one(names) or self._changes("Node", "") or lookups.adds_nodes()):
            text = f"{rollout.ref} fits on no node, and nothing adds nodes: {unfit.text}"
            yield Obstacle(rollout.ref, "nodes", text)

    def _may_prepare_nodes(self, rollout: Rollout) -> bool:
        """As a device plugin does, or an operator that labels them."""
        for change in (change for change in self._due if change.ref != rollout.ref):
            ref = change.ref
            if ref.type == DAEMON_SET or not (is_built_in(ref.group) or is_stateless(*ref.type)):
                return True
        return references.grants(self._plan, "nodes")

    def _over_quota(self, namespace: str) -> Iterator[Obstacle]:
        if not (found := self._as_they_will_be(QUOTAS, namespace)):
            return
        own = [rollout for rollout in self._rollouts if rollout.ref.namespace == namespace]
        own = [r if self._has_nodes(r) else replace(r, count=0, has_new_pods=False) for r in own]
        new = {rollout: self._new_pod(rollout) if rollout.count else quotas.NewPod({}) for rollout in own}
        for change in self._planned.others:  # all their pods may be gone by then
            if is_due(change) and is_workload(change) and change.ref.namespace == namespace:
                new[Rollout(change, change.manifest, 0, has_new_pods=False)] = quotas.NewPod({})
        surge = not self._lookups.cluster.context.allows("no-room-to-surge")
        for quota in (quota for quota in found if quotas.may_exceed(quota, new)):
            if obstacle := quotas.exceeded(quota, new, self._lookups.items(PODS, namespace) or (), surge=surge):
                yield obstacle
