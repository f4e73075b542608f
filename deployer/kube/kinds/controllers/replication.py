"""The ReplicationController as a kind. It never replaces a pod by itself, so applying one is a roll."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from deployer.contracts.values import Finding, State
from deployer.kube.client.cluster import QUOTAS, SERVICES
from deployer.kube.health import builtin, pods, surge
from deployer.kube.health.builtin import replicas
from deployer.kube.health.cluster_view import ClusterView
from deployer.kube.health.verdicts import Snapshot, Verdict, creation_trouble, judge_pods
from deployer.kube.kinds.base import Action, ApplyContext, Change, Workload
from deployer.kube.kinds.controllers import related, template_hash
from deployer.kube.kinds.controllers.deletion import cleared
from deployer.kube.kinds.controllers.related import CONTROLLERS, FULL_SIZE, SOURCE
from deployer.kube.kinds.controllers.replacement import Replacement, active
from deployer.kube.kinds.controllers.rolling import Roll, no_room_advice
from deployer.kube.objects.model import (
    Object,
    Ref,
    annotation,
    condition,
    dig,
    labels_of,
    name_of,
    pod_template,
    replaced,
    uid_of,
)
from deployer.kube.objects.ownership import Owner, captured
from deployer.kube.objects.selectors import selects

_TEMPLATE = ("spec", "template")
_NONE_DOWN = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}


def judge(snapshot: Snapshot) -> Verdict:
    """The pods of a template that deployer did not apply are judged as they are."""
    item, verdict = snapshot.item, builtin.replica_set(snapshot)
    if template_hash.is_stamped(item) and snapshot.caught_up:
        failure = condition(item, "ReplicaFailure")
        verdict = judge_pods(
            snapshot,
            lambda pod: template_hash.is_current(pod, item),
            replicas(item),
            complete=snapshot.count("availableReplicas") == replicas(item),
            refusal=creation_trouble(failure) if failure else None,
        )
    if (why := _unfinished(item, snapshot.pods)) and verdict.state in (State.HEALTHY, State.PROGRESSING):
        return replace(verdict, state=State.BLOCKED, summary=f"{why}; {verdict.summary}", reason="unfinished")
    return verdict


def _unfinished(live: Object, own: Sequence[Object]) -> str | None:
    if not related.is_free(live):
        return None
    if annotation(live, FULL_SIZE):
        return "its roll is unfinished"
    if source := annotation(live, SOURCE):
        return f"a `kubectl rolling-update` from {source.partition(':')[0]} is unfinished"
    if template_hash.is_stamped(live) and not all(template_hash.is_current(pod, live) for pod in active(own)):
        return "it has pods of another template"
    return None


class ReplicationController(Workload):
    def __init__(self) -> None:
        super().__init__(judge)

    def is_intact(self, manifest: Object, live: Object) -> bool:
        """In the middle of a roll its selector is deployer's own, and nobody's edit."""
        selector = dig(live, "spec", "selector") if annotation(live, FULL_SIZE) else dig(manifest, "spec", "selector")
        return super().is_intact(replaced(manifest, ("spec", "selector"), selector), live)

    def predecessors(self, manifest: Object, applier: ApplyContext) -> Sequence[Object]:
        return list(filter(replicas, Replacement(manifest, None, applier).earlier))

    def plan(self, change: Change, applier: ApplyContext) -> None:
        replacement = Replacement(change.manifest, change.live, applier)
        if earlier := [f"{name_of(item)} ({_pods(replicas(item))})" for item in replacement.earlier]:
            change.remark = f"it replaces {', '.join(earlier)}, pod by pod"
        elif change.live and change.action is Action.NONE:
            change.remark = _unfinished(change.live, replacement.pods) or ""
            if not template_hash.is_stamped(change.live):
                change.remark = "someone has changed its template"
        if change.remark and change.action is Action.NONE:
            change.action = Action.UPDATE

    def validate(self, change: Change, applier: ApplyContext) -> None:
        """A selector left out would be the template's labels on a create, but the old selector on an update."""
        selector = dig(change.manifest, "spec", "selector") or related.pod_labels(change.manifest)
        trial = replace(change, manifest=replaced(change.manifest, ("spec", "selector"), selector or None))
        applier.dry_run(trial)
        change.action, change.remark, change.result = trial.action, trial.remark, trial.result

    def preflight(self, change: Change, applier: ApplyContext) -> Sequence[Finding]:
        if change.result is None:
            return ()
        replacement = Replacement(change.manifest, change.live, applier)
        findings = [*_ownership_findings(replacement, applier), *_left_serving(replacement, applier)]
        if change.live and not replacement.holding:
            change.action, change.remark = Action.REPLACE, "its old and new pods share no label"
            message = f"{change.ref} cannot be rolled under one name, since {change.remark}"
            findings.append(Finding("immutable-field", f"{message}. Keep one label, or give it a new name"))
        elif change.live:
            self._describe(change, replacement)
        return [*findings, *_no_room(replacement, change.result, applier)]

    def _describe(self, change: Change, replacement: Replacement) -> None:
        """The diff shows what `apply` will really do, and not its stamp."""
        assert change.live and change.result
        stamp = annotation(pod_template(change.live), template_hash.STAMP)
        template = template_hash.stamped(replacement.template, stamp) if stamp else replacement.template
        change.result = replaced(replaced(change.result, _TEMPLATE, template), ("spec", "replicas"), replacement.wanted)
        if stale := replacement.stale:
            change.remark = change.remark or f"it replaces {_pods(len(stale))}, pod by pod"

    def apply(self, change: Change, applier: ApplyContext) -> None:
        replacement = Replacement(change.manifest, cleared(change, applier), applier)
        if replacement.live and not replacement.holding and applier.backwards:
            replacement = Replacement(
                change.manifest, cleared(replace(change, action=Action.REPLACE), applier), applier
            )
        Roll(replacement, applier).run()

    def capture(self, live: Object, view: ClusterView) -> Object | None:
        """At its full size, and with the template that its pods run, which need not be its own."""
        listed = view.cluster.items(CONTROLLERS, Ref.of(live).namespace)
        present = [item for item in listed if related.is_free(item) and uid_of(item) != uid_of(live)]
        if related.is_abandoned(live, present):
            return None
        template, own = template_hash.unstamped(pod_template(live)), active(self.snapshot(live, view).pods)
        serving = list(filter(pods.is_ready, own))
        if serving and not any(template_hash.is_current(pod, live) for pod in serving):
            template = template_hash.as_run(template, serving[0])
        manifest = replaced(captured(live), _TEMPLATE, template)
        for key in related.KUBECTL_NOTES:
            manifest = replaced(manifest, ("metadata", "annotations", key), None)
        return replaced(manifest, ("spec", "replicas"), related.full_size(live, present))


def _pods(count: int) -> str:
    return "1 pod" if count == 1 else f"{count} pods"


def _ownership_findings(replacement: Replacement, applier: ApplyContext) -> Iterator[Finding]:
    ref = Ref.of(replacement.manifest)
    for item in replacement.earlier:
        if (theirs := Owner.of(item)) and theirs != applier.owner:
            yield Finding("other-owner", f"{ref} would replace {name_of(item)}, of the plan `{theirs.plan}`")
        elif release := not theirs and annotation(item, "meta.helm.sh/release-name"):
            yield Finding("other-owner", f"{ref} would replace {name_of(item)}, of the Helm release `{release}`")
    if names := sorted(map(name_of, replacement.orphans)):
        message = f"{ref} would adopt and replace {_pods(len(names))} with no controller, such as {names[0]}"
        yield Finding("adopts-pods", f"{message}. No rollback can bring such a pod back")


def _left_serving(replacement: Replacement, applier: ApplyContext) -> Iterator[Finding]:
    """A new name and no `replaces` would leave the version before it serving too."""
    ref, known = Ref.of(replacement.manifest), set(map(name_of, replacement.earlier))
    others = [item for item in replacement.present if related.is_free(item) and replicas(item) and not Owner.of(item)]
    others = [item for item in others if name_of(item) not in known and Ref.of(item) not in applier.bundle]
    if replacement.live or not others:
        return
    for service in applier.as_it_will_be(SERVICES, ref.namespace):
        selector = dig(service, "spec", "selector", default={})
        beside = [name_of(item) for item in others if selects(selector, related.pod_labels(item))]
        if beside and selects(selector, labels_of(pod_template(replacement.manifest))):
            message = f"{', '.join(beside)} will go on serving beside {ref}, behind the Service {name_of(service)}"
            yield Finding("stranger", f"{message}. To take over from it, give the step `replaces`", warning=True)


def _no_room(replacement: Replacement, result: Object, applier: ApplyContext) -> Iterator[Finding]:
    old = [*filter(replicas, replacement.earlier), *filter(None, [replacement.live])]
    if len(old) != 1 or applier.rolling.max_unavailable or not (replacement.earlier or replacement.stale):
        return
    ref, wanted = Ref.of(result), replaced(result, ("spec", "strategy"), _NONE_DOWN)
    if short := surge.shortage(old[0], wanted, replacement.wanted, applier.as_it_will_be(QUOTAS, ref.namespace)):
        message = f"{ref} cannot roll: {short.text}. {no_room_advice(replacement.wanted)}"
        yield Finding("no-room-to-surge", message, warning=not short.hopeless)
