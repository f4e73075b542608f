"""The ReplicationController as a kind. It never replaces a pod by itself, so applying one is a roll."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from deployer.contracts.values import Finding, State
from deployer.kube.client.cluster import QUOTAS, SERVICES
from deployer.kube.health import builtin, pods, surge
from deployer.kube.health.builtin import replicas
from deployer.kube.health.snapshot import Survey
from deployer.kube.health.verdicts import Scene, Verdict, creation_trouble, judge_pods
from deployer.kube.kinds.base import Action, ApplyContext, Change, Workload
from deployer.kube.kinds.controllers import lineage, stamps
from deployer.kube.kinds.controllers.clearing import cleared
from deployer.kube.kinds.controllers.lineage import CONTROLLERS, FULL_SIZE, SOURCE
from deployer.kube.kinds.controllers.rolling import Roll, no_room_advice
from deployer.kube.kinds.controllers.succession import Succession, active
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
    selects,
    uid_of,
)
from deployer.kube.objects.ownership import Owner, captured

_TEMPLATE = ("spec", "template")
_NONE_DOWN = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}


def judge(scene: Scene) -> Verdict:
    """The pods of a template that deployer did not apply are judged as they are."""
    item, verdict = scene.item, builtin.replica_set(scene)
    if stamps.is_stamped(item) and scene.caught_up:
        failure = condition(item, "ReplicaFailure")
        verdict = judge_pods(
            scene,
            lambda pod: stamps.is_current(pod, item),
            replicas(item),
            complete=scene.count("availableReplicas") == replicas(item),
            refusal=creation_trouble(failure) if failure else None,
        )
    if (why := _unfinished(item, scene.pods)) and verdict.state in (State.HEALTHY, State.PROGRESSING):
        return replace(verdict, state=State.BLOCKED, summary=f"{why}; {verdict.summary}", reason="unfinished")
    return verdict


def _unfinished(live: Object, own: Sequence[Object]) -> str | None:
    if not lineage.is_free(live):
        return None
    if annotation(live, FULL_SIZE):
        return "its roll is unfinished"
    if source := annotation(live, SOURCE):
        return f"a `kubectl rolling-update` from {source.partition(':')[0]} is unfinished"
    if stamps.is_stamped(live) and not all(stamps.is_current(pod, live) for pod in active(own)):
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
        return list(filter(replicas, Succession(manifest, None, applier).earlier))

    def plan(self, change: Change, applier: ApplyContext) -> None:
        succession = Succession(change.manifest, change.live, applier)
        if earlier := [f"{name_of(item)} ({_pods(replicas(item))})" for item in succession.earlier]:
            change.remark = f"it replaces {', '.join(earlier)}, pod by pod"
        elif change.live and change.action is Action.NONE:
            change.remark = _unfinished(change.live, succession.pods) or ""
            if not stamps.is_stamped(change.live):
                change.remark = "someone has changed its template"
        if change.remark and change.action is Action.NONE:
            change.action = Action.UPDATE

    def validate(self, change: Change, applier: ApplyContext) -> None:
        """A selector left out would be the template's labels on a create, but the old selector on an update."""
        selector = dig(change.manifest, "spec", "selector") or lineage.pod_labels(change.manifest)
        trial = replace(change, manifest=replaced(change.manifest, ("spec", "selector"), selector or None))
        applier.dry_run(trial)
        change.action, change.remark, change.result = trial.action, trial.remark, trial.result

    def preflight(self, change: Change, applier: ApplyContext) -> Sequence[Finding]:
        if change.result is None:
            return ()
        succession = Succession(change.manifest, change.live, applier)
        findings = [*_trespasses(succession, applier), *_strangers(succession, applier)]
        if change.live and not succession.holding:
            change.action, change.remark = Action.REPLACE, "its old and new pods share no label"
            message = f"{change.ref} cannot be rolled under one name, since {change.remark}"
            findings.append(Finding("immutable-field", f"{message}. Keep one label, or give it a new name"))
        elif change.live:
            self._describe(change, succession)
        return [*findings, *_no_room(succession, change.result, applier)]

    def _describe(self, change: Change, succession: Succession) -> None:
        """The diff shows what `apply` will really do, and not its stamp."""
        assert change.live and change.result
        stamp = annotation(pod_template(change.live), stamps.STAMP)
        template = stamps.stamped(succession.template, stamp) if stamp else succession.template
        change.result = replaced(replaced(change.result, _TEMPLATE, template), ("spec", "replicas"), succession.wanted)
        if stale := succession.stale:
            change.remark = change.remark or f"it replaces {_pods(len(stale))}, pod by pod"

    def apply(self, change: Change, applier: ApplyContext) -> None:
        succession = Succession(change.manifest, cleared(change, applier), applier)
        if succession.live and not succession.holding and applier.backwards:
            succession = Succession(change.manifest, cleared(replace(change, action=Action.REPLACE), applier), applier)
        Roll(succession, applier).run()

    def capture(self, live: Object, survey: Survey) -> Object | None:
        """At its full size, and with the template that its pods run, which need not be its own."""
        listed = survey.cluster.items(CONTROLLERS, Ref.of(live).namespace)
        present = [item for item in listed if lineage.is_free(item) and uid_of(item) != uid_of(live)]
        if lineage.is_abandoned(live, present):
            return None
        template, own = stamps.unstamped(pod_template(live)), active(self.scene(live, survey).pods)
        serving = list(filter(pods.is_ready, own))
        if serving and not any(stamps.is_current(pod, live) for pod in serving):
            template = stamps.as_run(template, serving[0])
        manifest = replaced(captured(live), _TEMPLATE, template)
        for key in lineage.KUBECTL_NOTES:
            manifest = replaced(manifest, ("metadata", "annotations", key), None)
        return replaced(manifest, ("spec", "replicas"), lineage.full_size(live, present))


def _pods(count: int) -> str:
    return "1 pod" if count == 1 else f"{count} pods"


def _trespasses(succession: Succession, applier: ApplyContext) -> Iterator[Finding]:
    ref = Ref.of(succession.manifest)
    for item in succession.earlier:
        if (theirs := Owner.of(item)) and theirs != applier.owner:
            yield Finding("other-owner", f"{ref} would replace {name_of(item)}, of the plan `{theirs.plan}`")
        elif release := not theirs and annotation(item, "meta.helm.sh/release-name"):
            yield Finding("other-owner", f"{ref} would replace {name_of(item)}, of the Helm release `{release}`")
    if names := sorted(map(name_of, succession.orphans)):
        message = f"{ref} would adopt and replace {_pods(len(names))} with no controller, such as {names[0]}"
        yield Finding("adopts-pods", f"{message}. No rollback can bring such a pod back")


def _strangers(succession: Succession, applier: ApplyContext) -> Iterator[Finding]:
    """A new name and no `replaces` would leave the version before it serving too."""
    ref, known = Ref.of(succession.manifest), set(map(name_of, succession.earlier))
    others = [item for item in succession.present if lineage.is_free(item) and replicas(item) and not Owner.of(item)]
    others = [item for item in others if name_of(item) not in known and Ref.of(item) not in applier.bundle]
    if succession.live or not others:
        return
    for service in applier.as_it_will_be(SERVICES, ref.namespace):
        selector = dig(service, "spec", "selector", default={})
        beside = [name_of(item) for item in others if selects(selector, lineage.pod_labels(item))]
        if beside and selects(selector, labels_of(pod_template(succession.manifest))):
            message = f"{', '.join(beside)} will go on serving beside {ref}, behind the Service {name_of(service)}"
            yield Finding("stranger", f"{message}. To take over from it, give the step `replaces`", warning=True)


def _no_room(succession: Succession, result: Object, applier: ApplyContext) -> Iterator[Finding]:
    old = [*filter(replicas, succession.earlier), *filter(None, [succession.live])]
    if len(old) != 1 or applier.rolling.max_unavailable or not (succession.earlier or succession.stale):
        return
    ref, wanted = Ref.of(result), replaced(result, ("spec", "strategy"), _NONE_DOWN)
    if short := surge.shortage(old[0], wanted, succession.wanted, applier.as_it_will_be(QUOTAS, ref.namespace)):
        message = f"{ref} cannot roll: {short.text}. {no_room_advice(succession.wanted)}"
        yield Finding("no-room-to-surge", message, warning=not short.hopeless)
