"""Starting executions, watching them to their end, and cancelling those that are ours."""

from collections.abc import Callable
from contextlib import suppress

from deployer.contracts.context import Context
from deployer.contracts.values import Observation, State
from deployer.errors import Failed, NeedsAttention, Refused, Unfinished
from deployer.messages import join_names
from deployer.targets.cloudify.client import ApiError, Json
from deployer.targets.cloudify.events import Events
from deployer.targets.cloudify.health import TIMEOUT, describe_instances, started_count
from deployer.targets.cloudify.manager import Manager
from deployer.targets.cloudify.model import UPDATES, Deployment, Execution

_FIRST_WITH_KILL = (4, 4)


class Workflows:
    def __init__(self, manager: Manager, context: Context) -> None:
        self.events = Events(manager, context)
        self._manager = manager
        self._context = context
        self._own: str | None = None

    def run(self, workflow: str, parameters: Json | None = None, *, force: bool = False) -> Deployment:
        self._context.say(f"running the {workflow} workflow")
        return self.watch(self._manager.execute(workflow, parameters or {}, force=force))

    def watch(self, execution_id: str) -> Deployment:
        """Wait for an execution that this run started. Raises `Failed` unless it succeeds."""
        self._own = execution_id
        if self._context.journal.attempt:  # recover and destroy work with no record, and must not start one
            self._context.journal.remember("execution", execution_id)

        def verdict(deployment: Deployment | None) -> Observation:
            execution = next((e for e in deployment.executions if e.id == execution_id), None) if deployment else None
            if deployment is None or execution is None:
                raise NeedsAttention("superseded", f"someone deleted {self._manager.name} while it was being changed")
            if execution.active or execution.status == "scheduled":
                return self._progress(deployment, execution, State.PROGRESSING)
            if ignored := self.events.follow(execution).ignored:
                self._context.warn(f"failures were ignored, so resources may have leaked: {join_names(ignored, 5)}")
            return self._ending(deployment, execution)

        deployment = self.until(verdict)
        assert deployment
        return deployment

    def until(self, verdict: Callable[[Deployment | None], Observation]) -> Deployment | None:
        """The look that ended the wait."""
        seen: Deployment | None = None

        def look() -> Observation:
            nonlocal seen
            seen = self._manager.look()
            return verdict(seen)

        self._context.wait(look)
        return seen

    def await_idle(self, *, patient: bool = False) -> Deployment | None:
        """Wait until no execution is active. Someone else's that shows no progress gets `wait.blocked_for`."""
        deployment = self._manager.look()
        if deployment is None or not deployment.active:
            return deployment

        def verdict(seen: Deployment | None) -> Observation:
            if seen is None or not seen.active:
                return done("no execution is active")
            ours = patient or self._context.journal.unfinished or self._is_own(seen.active[0])
            return self._progress(seen, seen.active[0], State.PROGRESSING if ours else State.BLOCKED)

        try:
            return self.until(verdict)
        except Failed as failure:
            if self.cancel_own():
                return self.await_idle(patient=patient)
            advice = "deployer cancels only its own executions. To end this one: cfy executions cancel ID"
            raise Refused("busy", f"{failure.cause}\n{advice}", retryable=True) from failure

    def cancel_own(self) -> bool:
        """End our execution, if it is still active, giving each harder way `wait.blocked_for`."""
        execution = self._own_active()
        if execution is None:
            return False
        # `force-cancel` leaves the operations running, under whatever comes next. Only old managers have no `kill`.
        for action in ("cancel", "kill" if self._manager.release >= _FIRST_WITH_KILL else "force-cancel"):
            if not execution.status.endswith("cancelling") or action != "cancel":
                self._context.say(f"sending {action} to the {execution.workflow} execution {execution.id}")
                with suppress(ApiError):  # it may have ended just now; the wait tells
                    self._manager.cancel(execution, action)
            if action == "force-cancel":
                self._context.warn(f"operations that the {execution.workflow} execution had sent may still be running")
            with suppress(Failed):
                self._context.wait(self._cancellation)
            if (execution := self._own_active()) is None:  # read afresh: kill would rewrite an ended one
                return True
        raise Unfinished("still-running", f"{execution.describe()}, and no kind of cancel ends it")

    def _cancellation(self) -> Observation:
        if execution := self._own_active():
            return Observation(State.BLOCKED, execution.describe(), "still-running")
        return done("the execution has ended")

    def _is_own(self, execution: Execution) -> bool:
        return execution.id in (self._own, self._context.journal.memo.get("execution"))

    def _own_active(self) -> Execution | None:
        return next((e for e in self._manager.executions() if e.active and self._is_own(e)), None)

    def _progress(self, deployment: Deployment, execution: Execution, state: State) -> Observation:
        stream = self.events.follow(execution)
        summary = f"{execution.describe()}; {started_count(deployment)}"
        if halfway := [instance.describe() for instance in deployment.instances if instance.halfway]:
            summary += f"; at {join_names(halfway)}"
        progress = (execution.id, execution.status, stream.advances, tuple(i.state for i in deployment.instances))
        return Observation(state, summary, "busy", describe_instances(deployment), progress, TIMEOUT)

    def _ending(self, deployment: Deployment, execution: Execution) -> Observation:
        updating = execution.workflow in UPDATES and execution.succeeded
        state = self._manager.update_state(execution) if updating else None
        if state in ("updating", "executing_workflow", "finalizing"):
            return Observation(State.PROGRESSING, f"the update is {state}", progress=state)
        if execution.succeeded and state != "failed":
            return done(f"the {execution.workflow} workflow has finished")
        cause = "the update's workflow ended, but the update failed" if execution.succeeded else execution.failure()
        if stuck := [instance.describe() for instance in deployment.instances if instance.halfway]:
            cause += f"\nIt stopped at {join_names(stuck)}"
        kind = "creation" if execution.workflow.startswith("create_") else execution.workflow
        return Observation(State.FAILED, cause, f"{kind}-failed", describe_instances(deployment))


def done(summary: str) -> Observation:
    return Observation(State.HEALTHY, summary)
