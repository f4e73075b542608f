"""Uninstalling and deleting a deployment: the safe ways first, and the others only with consent."""

from collections.abc import Sequence

from deployer.contracts.context import Context
from deployer.contracts.values import Observation, State
from deployer.errors import Evidence, Failed, Refused
from deployer.messages import join_names
from deployer.targets.cloudify.client import ApiError, Json
from deployer.targets.cloudify.guards import FORCE_GUARDS
from deployer.targets.cloudify.health import TIMEOUT
from deployer.targets.cloudify.manager import Manager
from deployer.targets.cloudify.model import DELETE, Deployment, NodeInstance
from deployer.targets.cloudify.sensitive import identifiers_in
from deployer.targets.cloudify.workflows import Workflows, done

_UNINSTALLS = 2


def delete_records(manager: Manager, workflows: Workflows, *, override: bool) -> None:
    """An accepted delete is only a promise. This returns once the deployment answers 404."""
    known = {execution.id for execution in manager.executions()}
    manager.delete_deployment(override=override)

    def verdict(deployment: Deployment | None) -> Observation:
        if deployment is None:
            return done(f"{manager.name} is gone")
        remains = f"the manager accepted the delete, but {manager.name} is still there"
        if deployment.active:
            execution = deployment.active[0]
            return Observation(State.PROGRESSING, execution.describe(), progress=execution.status, timeout=TIMEOUT)
        deletion = deployment.last(DELETE)
        if deletion and deletion.id not in known and not deletion.succeeded and not override:
            return Observation(State.FAILED, f"{remains}: {deletion.failure()}", "not-deleted")
        return Observation(State.BLOCKED, remains, "not-deleted")

    workflows.until(verdict)


class Teardown:
    def __init__(self, manager: Manager, workflows: Workflows, context: Context) -> None:
        self._manager = manager
        self._workflows = workflows
        self._context = context
        self._failure: Failed | None = None

    def destroy(self) -> None:
        for leak in self._context.journal.memo.get("leaks", {}).values():  # of a run that was killed
            self._context.warn(leak)
        live = self._live()
        for _ in range(_UNINSTALLS):
            if live:
                live = self._uninstall(live, {})
        if live and self._context.allows("ignore-failure"):
            live = self._uninstall_past_failures(live)
        if live and self._context.allows("mark-deleted"):
            live = self._mark_deleted(live)
        if live and not self._context.allows("force-delete"):
            raise self._stuck(live)
        if self._workflows.await_idle(patient=True):
            self._delete()

    def _live(self) -> list[NodeInstance]:
        """Read only once no execution is active: until then `deleting` means wait, and afterwards stuck."""
        deployment = self._workflows.await_idle(patient=True)
        return deployment.live_instances if deployment else []

    def _uninstall(self, live: Sequence[NodeInstance], parameters: Json) -> list[NodeInstance]:
        if stuck := [instance.describe() for instance in live if instance.halfway]:
            self._context.say(f"{join_names(stuck)} is stuck: no execution is active. Trying the uninstall again")
        try:
            self._workflows.run("uninstall", parameters)
        except ApiError as error:
            raise _naming_dependents(error) from error
        except Failed as failure:
            if failure.reason != "uninstall-failed":
                self._workflows.cancel_own()
            self._failure = failure
        return self._live()

    def _uninstall_past_failures(self, live: Sequence[NodeInstance]) -> list[NodeInstance]:
        self._report_leaks([instance for instance in live if instance.halfway] or live)
        left = self._uninstall(live, {"ignore_failure": True})
        for execution in self._manager.executions()[-1:]:
            stream = self._workflows.events.follow(execution)
            ignored = "\n".join(stream.ignored)
            self._report_leaks([instance for instance in live if instance.id in ignored or not stream.complete])
        return left

    def _mark_deleted(self, live: list[NodeInstance]) -> list[NodeInstance]:
        """Forget only what is stuck, and let the uninstall go on to what lies beneath it."""
        marked: set[str] = set()
        conflicts = 0
        while live:
            # Before 4.5.5 an uninstall takes up a deleted instance again, and never gets past it.
            repeated = any(instance.id in marked for instance in live)
            chosen = live if repeated else [instance for instance in live if instance.halfway] or live
            self._report_leaks(chosen)
            try:
                for instance in chosen:
                    self._context.say(f"marking {instance.describe()} as deleted")
                    self._manager.mark_deleted(instance)
                    marked.add(instance.id)
            except ApiError as error:
                if error.code != "conflict_error" or (conflicts := conflicts + 1) > _UNINSTALLS:
                    raise
                live = self._live()  # someone changed it: decide again
                continue
            live = self._live()
            if repeated:
                break
            live = self._uninstall(live, {}) if live else live
        return live

    def _delete(self) -> None:
        """The override also passes the guard for dependents, so the manager is first asked without it."""
        self._context.say(f"deleting the deployment {self._manager.name}")
        forcing = self._context.allows("force-delete")
        try:
            return delete_records(self._manager, self._workflows, override=False)
        except ApiError as error:
            if not (forcing and "There are live nodes" in error.cause):
                raise _naming_dependents(error) from error
            self._report_leaks(self._live())
        except Failed as failure:
            if not forcing or failure.reason != "not-deleted":
                advice = "Run destroy again once that is mended, or with --allow force-delete"
                raise Failed(failure.reason, f"{failure.cause}\n{advice}", self._evidence()) from failure
        self._context.say("deleting it by force")
        return delete_records(self._manager, self._workflows, override=True)

    def _report_leaks(self, instances: Sequence[NodeInstance]) -> None:
        """Said and stored first: the runtime properties go with the deployment."""
        leaks = dict(self._context.journal.memo.get("leaks", {}))
        for instance in instances:
            found = identifiers_in(instance.properties) or "no identifier in its runtime properties"
            text = f"may have leaked: the resource of {instance.id}, which was {instance.state} ({found})"
            self._context.warn(leaks.setdefault(instance.id, self._context.reporter.masker.text(text)))
        self._context.journal.remember("leaks", leaks)

    def _evidence(self) -> list[Evidence]:
        executions = self._manager.executions()
        return self._workflows.events.evidence(executions[-1]) if executions else []

    def _stuck(self, live: Sequence[NodeInstance]) -> Refused:
        stuck = [i.describe() for i in live if i.halfway] or [i.describe() for i in live]
        lines = [
            f"{self._manager.name} cannot be deleted: {join_names(stuck)} is stuck, and no execution is active",
            self._failure.cause if self._failure else "The uninstall ended without deleting it",
            f"Still live: {join_names([instance.describe() for instance in live])}",
            "Mend the cause and run destroy again. Or make the manager forget, which may leak the real resources:",
            *(f"  --allow {guard}: {risk}" for guard, risk in FORCE_GUARDS.items()),
        ]
        refusal = Refused("live-nodes", "\n".join(lines))
        refusal.evidence = self._evidence()
        return refusal


def _naming_dependents(error: ApiError) -> Refused:
    if "depend on it" in error.cause:
        return Refused("has-dependents", f"{error.cause}\nDestroy those first; deployer never forces past them")
    return Refused(error.reason, error.cause, retryable=error.retryable or "executions" in error.cause)
