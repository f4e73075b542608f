"""OpenShift's DeploymentConfig as a kind."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from deployer.contracts.values import Finding, Leftover
from deployer.errors import Evidence
from deployer.kube.client.cluster import EVENTS, PODS
from deployer.kube.health import pods
from deployer.kube.health.builtin import replicas
from deployer.kube.health.cluster_view import ClusterView
from deployer.kube.health.diagnosis import pod_evidence
from deployer.kube.health.verdicts import Snapshot
from deployer.kube.kinds.base import Action, ApplyContext, Change, Judged, Kind
from deployer.kube.kinds.controllers import config_health, config_rollout, deadlock, history, triggers
from deployer.kube.kinds.controllers.config_health import ConfigSnapshot, size_of
from deployer.kube.kinds.controllers.deletion import cleared
from deployer.kube.kinds.controllers.related import CONTROLLERS
from deployer.kube.objects.model import Object, Ref, dig, entries, name_of, pod_template, replaced
from deployer.kube.objects.ownership import captured, was_applied
from deployer.kube.objects.traits import asks_to_stay


class DeploymentConfig(Judged):
    def __init__(self) -> None:
        super().__init__(config_health.deployment_config, (PODS, EVENTS, CONTROLLERS))

    def snapshot(self, live: Object, view: ClusterView) -> ConfigSnapshot:
        return config_rollout.read_snapshot(live, view)

    def plan(self, change: Change, applier: ApplyContext) -> None:
        """Applying the same manifest again starts nothing, whatever became of its rollout."""
        if change.action is not Action.NONE or not change.live or dig(change.live, "spec", "paused"):
            return
        snapshot = self.snapshot(change.live, ClusterView(applier.cluster))
        if snapshot.history.current is None:
            change.remark = "its template has not been rolled out"
        elif config_health.has_failed(snapshot):
            change.remark = "its last rollout failed, so it is rolled out again"
        elif moved := next(_moved_tags(change.manifest, snapshot, applier), None):
            change.remark = f"it takes the new image of {moved}"
        change.action = Action.UPDATE if change.remark else Action.NONE

    def validate(self, change: Change, applier: ApplyContext) -> None:
        body = triggers.body(
            change.manifest, change.live, config_rollout.read_streams(change.manifest, applier.cluster)
        )
        trial = replace(change, manifest=body)
        config_rollout.sender(body, change.live, applier).dry_run(trial)
        change.action, change.remark, change.result = trial.action, trial.remark, trial.result

    def preflight(self, change: Change, applier: ApplyContext) -> Sequence[Finding]:
        if (wanted := change.result) is None:
            return ()
        rollouts = config_rollout.read_history(change.live, ClusterView(applier.cluster)) if change.live else None
        rolls = rollouts is None or change.replaces_pods or rollouts.current is None
        reasons = list(_overridden_images(change.manifest, applier))
        if dig(wanted, "spec", "paused") and rolls:
            reasons.append("is paused, so no pod would run the new version")
        if dig(change.manifest, "spec", "replicas") is None and not size_of(wanted):
            reasons.append("gives no `replicas`, which for this kind means 0, so no pod would run")
        if (
            rolls
            and rollouts
            and rollouts.active
            and deadlock.predicted(wanted, replicas(rollouts.active), size_of(wanted))
        ):
            change.remark = f"it is scaled to {size_of(wanted)} first, or the legacy updater would hang"
        return [Finding("not-rolled-out", f"{change.ref} {reason}") for reason in reasons]

    def apply(self, change: Change, applier: ApplyContext) -> None:
        config_rollout.ConfigRollout(change.manifest, applier).run(cleared(change, applier))

    def irreversible(self, change: Change) -> Sequence[str]:
        hooks = [when for when in ("pre", "mid", "post") if history.parameters(change.manifest).get(when)]
        rolls = change.live is None or change.replaces_pods or change.remark
        return [f"whatever the {when} hook of {change.ref} did" for when in hooks if rolls]

    def is_intact(self, manifest: Object, live: Object) -> bool:
        return triggers.are_intact(manifest, live) and super().is_intact(triggers.without_their_fields(manifest), live)

    def is_superseded(self, manifest: Object, live: Object) -> bool:
        return super().is_superseded(triggers.without_their_fields(manifest), live)

    def capture(self, live: Object, view: ClusterView) -> Object:
        """After a failed rollout the config keeps the bad template, while the pods are of the active one."""
        rollouts, manifest = config_rollout.read_history(live, view), captured(live)
        if (active := rollouts.active) and active is not rollouts.current:
            ran = history.config_of(active)
            for key in ("template", "selector", "strategy"):
                manifest = replaced(manifest, ("spec", key), dig(ran, "spec", key) or dig(manifest, "spec", key))
        return self.pinned(manifest, live, view)

    def pinned(self, manifest: Object, live: Object, view: ClusterView) -> Object:
        active = config_rollout.read_history(live, view).active if triggers.of(manifest) else None
        return triggers.pinned(manifest, history.config_of(active)) if active else manifest

    def halt(self, manifest: Object, applier: ApplyContext) -> None:
        live = applier.cluster.find(Ref.of(manifest))
        if live and was_applied(manifest, live):
            config_rollout.cancel(
                config_rollout.read_history(live, ClusterView(applier.cluster)).in_flight, applier.cluster
            )

    def evidence(self, snapshot: Snapshot, view: ClusterView) -> Sequence[Evidence]:
        """A cancel deletes these pods, and their logs with them."""
        assert isinstance(snapshot, ConfigSnapshot)
        unwell = [pod for pod in snapshot.helpers if pods.phase(pod) != "Succeeded"]
        return [found for pod in sorted(unwell, key=name_of, reverse=True) for found in pod_evidence(view, pod)]

    def leftovers(self, manifest: Object, applier: ApplyContext, keep: int) -> Sequence[tuple[Leftover, Object]]:
        live = applier.cluster.find(Ref.of(manifest))
        if live is None:
            return ()
        rollouts = config_rollout.read_history(live, ClusterView(applier.cluster))
        spent = {name_of(controller): has_pods for controller, has_pods in rollouts.spent(keep)}

        def leftover(controller: Object) -> Leftover:
            ref = Ref.of(controller)
            why = "an annotation says to keep it" if asks_to_stay(controller) else None
            why = "it still has pods" if spent.get(ref.name) else why
            return Leftover(ref.id, str(ref), needed_by_live=ref.name not in spent, kept_because=why)

        return [(leftover(controller), controller) for controller in rollouts.controllers]


def _moved_tags(manifest: Object, snapshot: ConfigSnapshot, applier: ApplyContext) -> Iterator[triggers.Trigger]:
    """Those of triggers that are not automatic. A deploy resolves them, as `oc rollout latest` does."""
    followed = () if triggers.pins(manifest) else triggers.governed(manifest).values()
    for trigger in (t for t in triggers.of(snapshot.item) if t in followed and not t.automatic):
        coming = applier.bundle.get(trigger.stream)
        if trigger.is_behind(snapshot.streams) or (
            coming and not was_applied(coming, snapshot.streams.get(trigger.stream, {}))
        ):
            yield trigger


def _overridden_images(manifest: Object, applier: ApplyContext) -> Iterator[str]:
    given, streams = triggers.images(manifest), config_rollout.read_streams(manifest, applier.cluster)
    for name, trigger in triggers.governed(manifest).items():
        stream = applier.bundle.get(trigger.stream) or streams.get(trigger.stream)
        sources = [
            dig(tag, "from", "name") for tag in entries(stream, "spec", "tags") if tag.get("name") == trigger.tag
        ]
        image = given[name]
        if not (triggers.is_placeholder(image, trigger) or image in sources or trigger.gives(image, streams)):
            yield (
                f"names the image {image}, which its automatic trigger would replace with that of {trigger}."
                ' Set `image: " "`, or drop the trigger'
            )


class Template(Kind):
    def preflight(self, change: Change, applier: ApplyContext) -> Sequence[Finding]:
        if not any(pod_template(item) for item in entries(change.manifest, "objects") if item.get("kind")):
            return ()
        message = f"{change.ref} would only be stored, and none of its objects deployed"
        return [Finding("not-rolled-out", f"{message}. To deploy them, give the step the output of `oc process`")]
