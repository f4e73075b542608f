"""One look at one plan: deploy it as `run` would, unless there is nothing new or it is held. Then look for drift."""

from dataclasses import dataclass, replace

from deployer.engine.conclusion import Ending
from deployer.engine.load import load
from deployer.engine.locate import locate, read_records
from deployer.engine.locking import lock
from deployer.engine.numbering import number_release
from deployer.engine.removed_steps import find_removed
from deployer.engine.roll_back_release import roll_back_release
from deployer.engine.rollback_plan import plan_rollback
from deployer.engine.run_release import run_release
from deployer.engine.session import Session
from deployer.engine.step import Step
from deployer.errors import Refused
from deployer.gitops.decision import Action, Decision, decide, last_polled, live_tagged
from deployer.gitops.drift import find_drift, unfinished_mend
from deployer.gitops.fingerprint import fingerprint, names_no_file
from deployer.gitops.idle import HOLDS, IDLE_ACTIONS, idle_result, report_drift
from deployer.gitops.mending import mend, obstacle, run_only
from deployer.gitops.options import Watch
from deployer.gitops.record_updates import bring_up_to_date, confirm, has_lifted_pause, has_moved, is_unrecorded_tag
from deployer.gitops.secret_rotation import stable_input
from deployer.gitops.source import Source
from deployer.gitops.specs import Specs
from deployer.report.result import Outcome
from deployer.state.record import Record, pause_of
from deployer.state.transitions import UNDER_WAY, Status

_TO_MEND = "To put it back, run the same `deployer watch` with --once --drift mend"
_TO_RETRY = "To try again, run the same `deployer watch` with --once --retry"


class BackingOff(Exception):
    """The same input was tried a short while ago, and the result of that still stands."""


@dataclass
class PlanState:
    """What a poller knows of a plan at its present commit, beside the records."""

    input: str | None = None  # at the last look
    may_deploy: bool = True  # it is time to try that input again
    may_mend: bool = True
    recorded: bool = False  # the last look found or made a record


class Reconciler:
    """Lives for one look."""

    def __init__(self, session: Session, watch: Watch, source: Source, state: PlanState) -> None:
        self.tried = False
        self._session = session
        self._watch = watch
        self._source = source
        self._state = state
        loaded = load(session, render=True)
        session.each(self._require_data_outside)
        self._watched = fingerprint(session, loaded, source.repository) | source.revision
        self._loaded = locate(session, loaded)
        self._specs = Specs(session, self._loaded, self._watched["files"], source)

    def reconcile(self) -> Ending:
        read_records(self._session)
        state = self._state
        self._watched["input"] = stable_input(self._session, self._loaded, self._watched, state.input)
        del self._watched["named"]
        repeats, state.input = state.input == self._watched["input"], self._watched["input"]
        if repeats and state.recorded and not self._is_recorded and not self._watch.mend:
            drift = {step.name: ["its record has been removed"] for step in self._loaded.steps}
            return idle_result(self._session, Decision(Action.SKIP), drift, _TO_MEND)
        try:
            return self._act(repeats)
        finally:
            state.recorded = self._is_recorded

    def _act(self, repeats: bool) -> Ending:
        session, decision = self._session, self._decide()
        if decision.action in IDLE_ACTIONS:
            drift = find_drift(session, self._loaded.steps)
            obstacles = self._obstacles_to_mending(decision, drift)
            if not drift or len(obstacles) == len(drift):
                self._update_records(decision, repeats)
                return idle_result(session, decision, drift, next(iter(obstacles.values()), ""))
        mends = decision.action in IDLE_ACTIONS or (self._state.recorded and not self._is_recorded)
        if repeats and not (self._state.may_mend if mends else self._state.may_deploy):
            raise BackingOff
        if not session.locked:
            lock(session)
            return self._act(repeats)  # another run may have ended since the first look
        self.tried = True
        self._source.mark_dirty()
        if decision.action in IDLE_ACTIONS:
            mendable = {name: changes for name, changes in drift.items() if name not in obstacles}
            ending = mend(session, self._loaded, mendable, self._watched)
            for step in (step for step in self._loaded.steps if step.name in obstacles):
                report_drift(session, step, drift[step.name], obstacles[step.name], alarming=True)
            return replace(ending, outcome=Outcome.NEEDS_ATTENTION) if obstacles else ending
        return self._deploy() if decision.action is Action.DEPLOY else self._finish_rollback(decision)

    @property
    def _records(self) -> list[Record]:
        return [step.record for step in self._loaded.steps]

    @property
    def _is_recorded(self) -> bool:
        return any(step.journal.exists for step in self._loaded.steps)

    def _require_data_outside(self, step: Step) -> None:
        for path in filter(self._source.repository.contains, step.target.data_paths()):
            cause = f"{path} is inside the poller's checkout, which is wiped for each commit. Use an absolute path"
            raise Refused("data-in-checkout", cause)

    def _decide(self) -> Decision:
        session, watched = self._session, self._watched
        if session.request.force and not pause_of(self._records):
            return Decision(Action.DEPLOY)
        decision = decide(self._records, self._loaded.digest, watched, self._specs.same_as)
        if self._watch.retry and decision.action in HOLDS:
            return Decision(Action.DEPLOY)
        if decision.action is Action.DEPLOY and self._watch.tags and not self._watch.retry:
            self._watch.tags.require_forward(watched["tag"], watched["commit"], live_tagged(self._records))
        return decision

    def _obstacles_to_mending(self, decision: Decision, drift: dict[str, list[str]]) -> dict[str, str]:
        if decision.action is Action.LEAVE_RUN_BY_HAND:
            return dict.fromkeys(drift, f"It is not mended: {decision.why}")
        if decision.action is not Action.SKIP or not self._watch.mend:
            return dict.fromkeys(drift, _TO_MEND if decision.action is Action.SKIP else "")
        steps = [] if self._watch.retry else [step for step in self._loaded.steps if step.name in drift]
        found = {step.name: obstacle(step, drift[step.name]) for step in steps}
        return {name: f"It is not mended: {why}. {_TO_RETRY}" for name, why in found.items() if why}

    def _update_records(self, decision: Decision, repeats: bool) -> None:
        session, loaded, skips = self._session, self._loaded, decision.action is Action.SKIP
        for step in loaded.steps if skips else ():
            if names_no_file(step, self._source.repository):
                step.context.warn("its command names no file of the repository. List those it reads under `inputs`")
        new_tag = skips and is_unrecorded_tag(self._records, self._watch.tags, self._watched.get("tag", ""))
        outdated = has_lifted_pause(self._records) or (not repeats and has_moved(loaded))
        if (new_tag or outdated) and not any(step.lock.inspect() for step in loaded.steps):
            lock(session)
            bring_up_to_date(loaded)
            if new_tag and self._decide() == decision:
                confirm(loaded, self._watched)

    def _deploy(self) -> Ending:
        session, loaded, watched = self._session, self._loaded, self._watched
        removed, polled = find_removed(session, loaded), last_polled(self._records)
        for step in removed:
            if pause := pause_of([step.record, *self._records]):
                why = f"{step.address.label} is {pause.describe()}"
                return replace(
                    idle_result(session, Decision(Action.PAUSED, why=why), {}), next=step.command_line("resume")
                )
        theirs = polled[0].commit if polled else None
        if theirs and not self._source.repository.descends_from(watched["commit"], theirs) and self._source.has_moved():
            raise Refused("ref-moved", f"another poller has deployed commit {theirs[:12]} meanwhile", retryable=True)
        mending = [step for step in loaded.steps if unfinished_mend(step)]
        if mending and polled and all(polled[0].watched[key] == watched[key] for key in ("input", "rules")):
            return run_only(session, loaded, mending, removed, watched)
        ending = run_release(session, loaded, number_release(loaded, removed), removed, watched=watched)
        if ending.outcome is Outcome.UNCHANGED:
            confirm(loaded, watched)
        return ending

    def _finish_rollback(self, decision: Decision) -> Ending:
        """Only the steps that still run the failed release: for any other, a rollback would undo a good one."""
        session, loaded = self._session, self._loaded

        def unfinished(step: Step) -> bool:
            part = step.record.release(decision.release)
            if part is None or not step.target.can_undo:
                return False
            follows = loaded.plan.options.atomic and "rollback" in step.spec.options.on_failure
            return part.status is Status.ROLLING_BACK or (follows and part.status in (*UNDER_WAY, Status.HEALTHY))

        if not (steps := list(filter(unfinished, loaded.steps))):
            return idle_result(session, replace(decision, action=Action.HOLD_FAILURE), {})
        session.reporter.emit("note", None, decision.why)
        session.steps = steps
        loaded = replace(loaded, steps=steps, left_out=[step for step in loaded.all_steps if step not in steps])
        ending = roll_back_release(session, loaded, (), plan_rollback(session, loaded, (), None))
        errors = [*session.concluded(steps[0]).errors, Refused("rollback-cut-short", decision.why)]
        session.amend(steps[0], errors=errors)
        return replace(ending, exit_code=None)  # 0 is for a rollback that someone asked for
