"""Bring a deployment to the desired state. A deploy, a resumed deploy and a rollback all do this.

The memo holds what the manager cannot show:
  origins    the versions that our updates started from, back to the last that succeeded
  spared     instances that were stuck before our first change; present until a version is verified
  withdrawn  we stopped the instances, so starting them needs no consent
"""

from dataclasses import asdict

from deployer.contracts.context import Context
from deployer.contracts.values import Version
from deployer.errors import Failed
from deployer.messages import join_names
from deployer.targets.cloudify.artifacts import Artifacts
from deployer.targets.cloudify.client import ApiError
from deployer.targets.cloudify.health import failed_update, last_change
from deployer.targets.cloudify.manager import Manager
from deployer.targets.cloudify.model import BUILDING, UPDATES, Deployment, Execution
from deployer.targets.cloudify.preflight import FIRST_WITH_UPDATES
from deployer.targets.cloudify.teardown import delete_records
from deployer.targets.cloudify.versions import DesiredState, as_stored, identify
from deployer.targets.cloudify.workflows import Workflows

_FIRST_THAT_SKIPS_STARTED = (4, 5, 5)  # before it, install creates every instance again


class Rollout:
    def __init__(self, manager: Manager, workflows: Workflows, artifacts: Artifacts, context: Context) -> None:
        self._manager = manager
        self._workflows = workflows
        self._artifacts = artifacts
        self._context = context
        self._journal = context.journal

    def identify(self, deployment: Deployment) -> Version:
        return identify(deployment, self._journal.versions)

    def bad_update(self, deployment: Deployment) -> Execution | None:
        """The failed update that the deployment has not got over, unless it failed before changing anything."""
        changed, _ = self._last_change(deployment)
        last = changed.last(*UPDATES)
        return failed_update(changed, self._manager.update_state(last)) if last else None

    def foreign_bad_update(self, deployment: Deployment) -> Execution | None:
        """One whose origin is not known, so that it can be neither undone nor repeated."""
        return None if self._last_change(deployment)[1] else self.bad_update(deployment)

    def converge(self, deployment: Deployment | None, desired: DesiredState, *, again: bool = False) -> Version:
        """`deployment` is idle. `again` updates it although it has the desired state already."""
        if "spared" not in self._journal.memo:
            self._journal.remember("spared", [i.id for i in deployment.instances if i.halfway] if deployment else [])
        if deployment is None or deployment.broken_creation:
            deployment = self._create(desired)
        else:
            deployment = self._start_stopped(deployment)
            bad_update = self.bad_update(deployment)
            if bad_update:
                deployment = self._recover_from_failed_update(deployment, desired)
            if (
                bad_update
                or not desired.is_stored_in(deployment)
                or (again and self._manager.release >= FIRST_WITH_UPDATES)
            ):
                deployment = self._update(deployment, desired)
        return as_stored(desired, self._install(self._reset_stuck(deployment)))

    def stop(self, deployment: Deployment) -> None:
        """Uninstalling would delete volumes and databases, so this only stops."""
        started = [i.id for i in deployment.instances if i.state == "started" and i.id not in deployment.halted]
        if started and "stop" in deployment.workflows:
            self._journal.remember("withdrawn", True)
            self._workflows.run("stop", self._only(deployment, "stop", started))
        elif started:
            self._context.warn(f"the deployment has no stop workflow, so {join_names(started)} still run")

    def start(self, deployment: Deployment, ids: list[str]) -> Deployment:
        parameters = self._only(deployment, "start", ids)
        try:
            return self._workflows.run("start", parameters)
        except ApiError as error:
            if error.code != "unavailable_workflow_error":
                raise
            # `stop` leaves every state at started, and from 6.4 that makes `start` unavailable.
            return self._workflows.run("start", parameters, force=True)

    def heal(self, deployment: Deployment, instance_id: str) -> Deployment:
        parameters: dict[str, object] = {"node_instance_id": instance_id}
        if deployment.takes("heal", "force_reinstall"):  # or a passing status check would leave it stuck
            parameters["force_reinstall"] = True
        return self._workflows.run("heal", parameters)

    def finish(self) -> None:
        for key in ("withdrawn", "spared"):
            self._journal.remember(key, None)

    def _last_change(self, deployment: Deployment) -> tuple[Deployment, Version | None]:
        origins = {key: Version(**fields) for key, fields in self._journal.memo.get("origins", {}).items()}
        return last_change(deployment, self.identify(deployment), origins)

    def _create(self, desired: DesiredState) -> Deployment:
        self._context.say(f"creating the deployment {self._manager.name}")
        try:
            execution = self._manager.create(desired.blueprint, desired.inputs)
        except ApiError as error:
            found = self._manager.look() if error.code == "conflict_error" else None
            if found is None or not found.broken_creation or found.live_instances:
                raise
            delete_records(self._manager, self._workflows, override=False)  # old managers do not replace it
            execution = self._manager.create(desired.blueprint, desired.inputs)
        return self._workflows.watch(execution)

    def _update(self, deployment: Deployment, desired: DesiredState, *, records_only: bool = False) -> Deployment:
        origin, last = self.identify(deployment), deployment.last(*UPDATES)
        self._artifacts.save_inputs(origin, deployment.inputs)
        earlier = self._journal.memo.get("origins", {}) if last and not last.succeeded else {}
        self._journal.remember("origins", {**earlier, last.id if last else "": asdict(origin)})
        self._context.say(f"updating {deployment.id} to {desired.version.label}")
        return self._workflows.watch(self._manager.update(desired.blueprint, desired.inputs, records_only=records_only))

    def _recover_from_failed_update(self, deployment: Deployment, desired: DesiredState) -> Deployment:
        """A failed update has stored its version, so the next would see no difference and skip what is left to do.

        Either undo it, or set the stored version back and do it again.
        """
        (_, origin), stored, good = self._last_change(deployment), self.identify(deployment), self._journal.last_good
        if origin is None or origin.id == desired.version.id:
            return deployment
        redo = stored.id == desired.version.id or (good is not None and stored.id == good.id)
        attempted = DesiredState(stored, deployment.inputs)
        deployment = self._update(deployment, self._artifacts.desired_state(origin, deployment), records_only=redo)
        return self._update(deployment, attempted) if redo and stored.id != desired.version.id else deployment

    def _start_stopped(self, deployment: Deployment) -> Deployment:
        stopped = deployment.stopped_ids
        if stopped and not (self._journal.memo.get("withdrawn") or self._context.allows("start-stopped")):
            cause = f"{join_names(stopped)} may have been stopped on purpose. To start them: --allow start-stopped"
            raise Failed("start-stopped", cause)
        return self.start(deployment, stopped) if stopped and "start" in deployment.workflows else deployment

    def _reset_stuck(self, deployment: Deployment) -> Deployment:
        """Updates skip instances that are not started, and install would finish what another version half made."""
        last, spared = deployment.last(*BUILDING), self._journal.memo["spared"]
        outdated = last is not None and last.workflow in UPDATES and last.succeeded
        stuck = [
            i.id
            for i in deployment.instances
            if i.halfway and i.id not in spared and (outdated or i.state in ("stopping", "deleting"))
        ]
        if stuck and deployment.takes("uninstall", "node_instance_ids"):
            return self._workflows.run("uninstall", {"node_instance_ids": stuck})
        return deployment

    def _install(self, deployment: Deployment) -> Deployment:
        unfinished = [instance for instance in deployment.instances if instance.state != "started"]
        if unfinished and deployment.live_instances and self._manager.release < _FIRST_THAT_SKIPS_STARTED:
            cause = (
                f"{join_names([i.describe() for i in unfinished])} are not started, and on a manager older than 4.5.5"
            )
            raise Failed("half-installed", f"{cause} install would create the others again. Destroy it, or recover")
        return self._workflows.run("install") if unfinished else deployment

    @staticmethod
    def _only(deployment: Deployment, workflow: str, ids: list[str]) -> dict[str, object]:
        assert ids, "an empty list would select every instance"
        return {"node_instance_ids": ids} if deployment.takes(workflow, "node_instance_ids") else {}
