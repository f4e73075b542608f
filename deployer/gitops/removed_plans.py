"""Plans that have left the repository. Each is named until it is destroyed, taken over or back."""

import json
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

from deployer.clock import Clock
from deployer.engine.conclusion import Conclusion, Ending
from deployer.engine.execute import execute
from deployer.engine.locate import open_recorded
from deployer.engine.removed_steps import command_by_name
from deployer.engine.session import Session
from deployer.engine.step import Step
from deployer.errors import DeployerError, Refused, Transient
from deployer.files import write_atomically
from deployer.gitops.source import Source
from deployer.report.events import Reporter
from deployer.report.result import Outcome, Result
from deployer.state.record import Record, decode

Revision = dict[str, str]


class RemovedPlans:
    """A file beside the checkout has the last commit of every plan. Without it, the platform's records are asked."""

    def __init__(self, source: Source, clock: Clock) -> None:
        self._source = source
        self._clock = clock
        self._file = source.repository.folder / "plans.json"
        self._named: set[str] = set()

    def look(self, plans: Mapping[str, Sequence[Step]], new_reporter: Callable[[], Reporter]) -> list[str]:
        """Those that are still deployed. `plans` are the present ones, with their steps unless they are invalid."""
        source, stored = self._source, self._read()
        steps = [step for own in plans.values() for step in own]
        known = dict(self._discover(steps)) if stored is None else stored
        present = {plan: revision for plan, revision in known.items() if plan in plans and source.has(plan)}
        present |= {plan: source.revision for plan, own in plans.items() if own}
        in_use, removed = {step.location.key for step in steps}, {}
        for plan, revision in known.items():
            if plan not in present and (result := self._still_deployed(plan, revision, in_use)):
                removed[plan] = revision
                if plan not in self._named:
                    self._say(new_reporter(), plan, result)
        for plan in sorted(self._named - {*removed, *present}):
            new_reporter().emit("note", None, f"{plan}, which left the repository, is no longer deployed")
        self._named = set(removed)
        if (now := {**removed, **present}) != stored and (steps or stored is not None):
            write_atomically(self._file, json.dumps(now).encode())
        return list(removed)

    def _read(self) -> dict[str, Revision] | None:
        try:
            return dict(json.loads(self._file.read_text()))
        except (FileNotFoundError, ValueError):
            return None

    def _discover(self, steps: Sequence[Step]) -> Iterator[tuple[str, Revision]]:
        """Plans that a poller deployed from this ref's history, to the places that the present ones use."""
        places = {(step.spec.kind, step.location.namespace, step.address.context): step for step in steps}
        for step in places.values():
            with suppress(DeployerError, Transient):
                for found in step.target.records():
                    yield from self._removed_plan_of(decode(found.text, found.name))

    def _removed_plan_of(self, record: Record) -> Iterator[tuple[str, Revision]]:
        source, checkout = self._source, record.checkout
        polled = next((release for release in record.standing if release.watched), None)
        if not (polled and checkout and checkout.commit) or source.has(checkout.plan_file):
            return
        if source.repository.descends_from(source.commit, checkout.commit):
            with source.checked_out_at(checkout.commit) as there:
                ours = there and checkout.plan_file in source.plans()
            tag = {"tag": polled.watched["tag"]} if "tag" in polled.watched else {}
            if ours:
                yield checkout.plan_file, {"commit": checkout.commit, **tag}

    def _still_deployed(self, plan: str, revision: Revision, in_use: Collection[str]) -> Result | None:
        """In doubt it is."""
        with self._source.checked_out_at(revision["commit"]) as there:
            if not there:
                return Result("watch", Outcome.REFUSED, 3, cause=f"its commit {revision['commit'][:12]} is gone")
            command = partial(_find_deployed, plan=plan, commit=revision["commit"], in_use=in_use)
            result = execute("watch", command, self._source.request(plan, revision), Reporter(), self._clock)
        self._clock.check()
        return None if result.outcome is Outcome.DESTROYED else result

    def _say(self, reporter: Reporter, plan: str, found: Result) -> None:
        commit = self._source.commit
        cause = f"{plan} has left the repository, and what it deployed is left running"
        if found.exit_code:
            cause = f"{plan} has left the repository. Whether it is still deployed is not known: {found.cause}"
        reporter.emit("warning", None, cause, plan=plan, commit=commit)
        result = Result("watch", Outcome.UNCHANGED, 0, found.plan, commit=commit, reason="plan-removed", cause=cause)
        result.steps, result.next = ([], None) if found.exit_code else (found.steps, found.next)
        reporter.finish(result)


def _find_deployed(session: Session, plan: str, commit: str, in_use: Collection[str]) -> Ending:
    loaded = open_recorded(session)

    def is_deployed(step: Step) -> bool:
        record, ours = step.record, loaded.checkout
        if step.location.key in in_use or record.plan != loaded.plan.name or not record.standing:
            return False
        if record.checkout and ours and record.checkout.is_other_plan_file(ours):
            return False
        if step.target.runs_to_completion:  # beside a service, it is only a migration or the like
            return all(other.target.runs_to_completion for other in loaded.steps)
        return step.target.live() is not None

    deployed = session.each(is_deployed)
    session.steps = [step for step in loaded.steps if deployed[step.name]]
    for step in session.steps:
        destroy = command_by_name(step.address, "destroy")
        cause = f"{step.location.label} is still deployed" + (f". To remove it: {destroy}" if destroy else "")
        session.conclude(step, Conclusion(Outcome.UNCHANGED, [Refused("plan-removed", cause)]), announce=False)
    destroy = f"git checkout {commit[:12]} && deployer destroy {shlex.quote(plan)}"
    return Ending(Outcome.UNCHANGED, next=destroy) if session.steps else Ending(Outcome.DESTROYED)
