"""Getting OpenShift to roll out a DeploymentConfig: applying it, starting a rollout if no trigger does, cancelling."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

from deployer.contracts.values import State
from deployer.errors import Failed
from deployer.kube.client.api import ApiError
from deployer.kube.client.cluster import PODS, Cluster
from deployer.kube.delivery import refusals
from deployer.kube.health.builtin import replicas
from deployer.kube.health.cluster_view import ClusterView
from deployer.kube.health.logs import log_evidence
from deployer.kube.health.verdicts import Snapshot, Verdict, combine
from deployer.kube.kinds.base import ApplyContext
from deployer.kube.kinds.controllers import config_health, deadlock, history, triggers
from deployer.kube.kinds.controllers.config_health import ConfigSnapshot, size_of
from deployer.kube.kinds.controllers.history import History
from deployer.kube.kinds.controllers.related import CONFIG_LABEL, CONTROLLERS
from deployer.kube.objects.model import Object, Ref, dig, name_of
from deployer.kube.objects.ownership import is_by_hand

_GO_ON = Verdict(State.HEALTHY)


def read_streams(config: Object, cluster: Cluster) -> dict[Ref, Object]:
    streams = {}
    for ref in {trigger.stream for trigger in triggers.of(config)}:
        with suppress(ApiError):  # it may be in a namespace that this token cannot read
            streams[ref] = cluster.find(ref) or {}
    return streams


def read_history(config: Object, view: ClusterView) -> History:
    return History(config, view.owned_by(config, CONTROLLERS, f"{CONFIG_LABEL}={name_of(config)}"))


def read_snapshot(config: Object, view: ClusterView) -> ConfigSnapshot:
    rollouts, cluster = read_history(config, view), view.cluster
    theirs = f"deploymentconfig={name_of(config)}"
    serving = [pod for controller in rollouts.controllers for pod in view.owned_by(controller, PODS, theirs)]
    helpers = []
    if (latest := rollouts.latest) and history.phase(latest) != "Complete":
        marked = f"{config_health.HELPER_LABEL}={name_of(latest)}"
        helpers = list(cluster.items(PODS, Ref.of(config).namespace, marked))
    asked = [pod for pod in helpers if not config_health.hook_of(pod) and config_health.possible_deadlock(rollouts)]
    log = "\n".join(found.text for pod in asked for found in log_evidence(cluster, pod))
    serving = [pod for pod in serving if not dig(pod, "metadata", "labels", config_health.HELPER_LABEL)]
    return ConfigSnapshot(
        config, view.facts, serving, rollouts.controllers, helpers, read_streams(config, cluster), log
    )


def cancel(controllers: Iterable[Object], cluster: Cluster) -> None:
    for controller in controllers:
        if not history.is_cancelled(controller):
            cluster.context.say(f"cancelling the rollout {name_of(controller)}")
            notes = {history.CANCELLED: "true", history.STATUS_REASON: "cancelled by the user"}
            cluster.patch(controller, {"metadata": {"annotations": notes}})


def sender(body: Object, live: Object | None, applier: ApplyContext) -> ApplyContext:
    """One that overrides conflicts, if the only ones that count are with the controller of the image triggers."""
    if triggers.of(live) and not applier.backwards:
        try:
            applier.send(body, live, dry_run=True)
        except ApiError as error:
            paths = [p for who, found in refusals.conflicts(error).items() if not is_by_hand(who) for p in found]
            if paths and all(path.endswith((".triggers", ".image")) for path in paths):
                return applier.forcing()
    return applier


def needs_starting(snapshot: ConfigSnapshot) -> bool:
    """For a config with no sound rollout of its template: none will come unless it is asked for."""
    rollouts, unresolved = snapshot.history, [t for t in triggers.of(snapshot.item) if not t.last]
    if rollouts.version and not rollouts.latest:
        return False
    if unresolved or not all(triggers.images(snapshot.item).values()):
        return not all(t.automatic for t in unresolved) and not any(t.is_empty(snapshot.streams) for t in unresolved)
    # While a rollout is in flight, OpenShift does not say which generation it has seen.
    unwatched = bool(rollouts.in_flight) and not triggers.rolls_on_change(snapshot.item)
    return bool(rollouts.current) or snapshot.caught_up or unwatched


class ConfigRollout:
    def __init__(self, manifest: Object, applier: ApplyContext) -> None:
        self._manifest = manifest
        self._ref = Ref.of(manifest)
        self._applier = applier
        self._cluster = applier.cluster
        self._context = applier.context

    def run(self, live: Object | None) -> None:
        self._await_imports()
        failed_version = 0
        if live:
            self._scale_first(read_snapshot(self._fresh(), ClusterView(self._cluster)))
            snapshot = read_snapshot(live := self._fresh(), ClusterView(self._cluster))
            failed_version = snapshot.history.version if config_health.has_failed(snapshot) else 0
            self._own(snapshot.history.active)
        answer = self._send(live)
        if not dig(answer, "spec", "paused"):
            self._start(failed_version)

    def _fresh(self) -> Object:
        if (live := self._cluster.find(self._ref)) is None:
            raise Failed("missing", f"{self._ref} has gone")
        return live

    def _body(self, live: Object | None) -> Object:
        return triggers.body(self._manifest, live, read_streams(self._manifest, self._cluster))

    def _send(self, live: Object | None) -> Object:
        body = self._body(live)
        answer = sender(body, live, self._applier).send(self._manifest, live, body=body)
        if live is None and any(trigger.last for trigger in triggers.of(body)):  # a create drops them
            answer = self._applier.forcing().send(self._manifest, answer, body=body)
        for wanted, sent in zip(triggers.of(self._manifest), triggers.of(body), strict=True):
            if wanted.automatic and not sent.automatic:
                said = f"the trigger of {self._ref} on {sent} is switched off, since it gives another image now"
                self._context.warn(f"{said}. The next deploy switches it on again")
        return answer

    def _await_imports(self) -> None:
        """A stream of the same step must have its new image before anything is decided by it."""
        refs = sorted({trigger.stream for trigger in triggers.of(self._manifest)} & self._applier.bundle.keys())

        def verdicts() -> list[tuple[Ref, Verdict]]:
            facts, found = ClusterView(self._cluster).facts, filter(None, map(self._cluster.find, refs))
            return [(Ref.of(stream), config_health.image_stream(Snapshot(stream, facts))) for stream in found]

        if refs and not self._applier.backwards:  # a rollback names its images itself
            self._context.wait(lambda: combine(verdicts(), len(refs)), poll=1)

    def _scale_first(self, snapshot: ConfigSnapshot) -> None:
        """Nothing tells which updater a cluster has, and a Deployment scales first too, so it is done on any."""
        live, old = snapshot.item, snapshot.history.active
        if old is None or dig(live, "spec", "paused"):
            return
        body = self._body(live)
        wanted = sender(body, live, self._applier).send(body, live, dry_run=True)
        count = size_of(wanted)
        numbers = deadlock.predicted(wanted, replicas(old), count)
        sound = History({**wanted, "status": live.get("status")}, snapshot.children).current
        if not numbers or (sound and not config_health.has_failed(snapshot)) or dig(wanted, "spec", "paused"):
            return
        self._context.say(f"{self._ref} is scaled to {count} before it rolls: {numbers}")
        if size_of(live) != count:
            self._cluster.patch(live, {"spec": {"replicas": count}})
        cancel(snapshot.history.in_flight, self._cluster)

        def judge(now: ConfigSnapshot) -> Verdict:
            active = now.history.active
            scaled = not now.history.in_flight and (active is None or replicas(active) == size_of(now.item))
            return _GO_ON if scaled else Verdict(State.PROGRESSING, f"waiting for {name_of(old)} to be scaled")

        self._await(judge)

    def _start(self, failed_version: int) -> None:
        def has_begun(snapshot: ConfigSnapshot) -> bool:
            return bool(snapshot.history.current) and snapshot.history.version > failed_version

        def judge(snapshot: ConfigSnapshot) -> Verdict:
            if has_begun(snapshot) or needs_starting(snapshot):
                return _GO_ON
            return replace(config_health.not_started(snapshot), instances=())

        snapshot = self._await(judge)
        version = snapshot.history.version + (not has_begun(snapshot))
        self._context.journal.own([Ref("", CONTROLLERS.kind, self._ref.namespace, f"{self._ref.name}-{version}").id])
        if not has_begun(snapshot):
            self._instantiate(snapshot)

    def _instantiate(self, snapshot: ConfigSnapshot) -> None:
        """Sent twice, it would start two rollouts."""
        request = {"kind": "DeploymentRequest", "apiVersion": "apps.openshift.io/v1", "name": self._ref.name}
        choices = {"force": True, "latest": not all(trigger.last for trigger in triggers.of(snapshot.item))}
        path = f"{self._cluster.path_of(snapshot.item)}/instantiate"

        def landed() -> Object | None:
            return live if History(live := self._fresh(), ()).version > snapshot.history.version else None

        self._context.say(f"starting a rollout of {self._ref}")
        self._context.retry.write(lambda: self._cluster.api.call("POST", path, {**request, **choices}), landed)

    def _await(self, judge: Callable[[ConfigSnapshot], Verdict]) -> ConfigSnapshot:
        seen: list[ConfigSnapshot] = []

        def verdict() -> Verdict:
            seen[:] = [read_snapshot(self._fresh(), ClusterView(self._cluster))]
            return judge(seen[0])

        try:
            self._context.wait(lambda: combine([(self._ref, verdict())], 1), poll=1)
        except Failed:
            self._applier.observe([self._manifest])  # the diagnosis is of what the monitor last saw
            raise
        return seen[0]

    def _own(self, controller: Object | None) -> None:
        if controller:
            self._context.journal.own([Ref.of(controller).id])
