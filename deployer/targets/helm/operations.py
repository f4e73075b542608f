"""Having Helm make one new revision, through kills and lost connections, without running a hook twice.

The record names each Helm process before it starts. That process ends with its deployer, so whoever
holds the lock knows that the writer of such a revision is dead.
"""

import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from deployer import process
from deployer.contracts.values import Finding, Version
from deployer.errors import Failed, NeedsAttention, Refused, Transient, Unreachable
from deployer.kube.client.api import ApiError
from deployer.kube.health.monitor import Monitor
from deployer.kube.kinds.workloads import unstick
from deployer.kube.objects.model import Object, Ref
from deployer.targets.helm.binary import Command, Helm, complaint_in, is_passing
from deployer.targets.helm.hooks import Hooks, let_finish
from deployer.targets.helm.observing import pending_finding
from deployer.targets.helm.release import Release
from deployer.targets.helm.revisions import CORRECTED, RUN, Hook, Revision
from deployer.targets.helm.watching import Watcher

NO_TIMEOUT = "--timeout=87600h"  # the step's `wait` decides
_WRITER = "helm"  # in the memo


@dataclass(frozen=True)
class Operation:
    key: str  # the same for a later try at the same thing
    model: Revision  # the new revision will be like this one
    name: str  # install, upgrade or rollback
    prepare: Callable[[], Command]  # before each try
    on_revision: Callable[[Revision], None] = lambda revision: None
    ran: frozenset[str] = frozenset()  # the keys of the hooks that ran before the canaries


class Operator:
    def __init__(self, release: Release, helm: Helm, monitor: Monitor, *, hooks_wait: bool) -> None:
        self.hooks = Hooks(release, monitor)
        self._release = release
        self._helm = helm
        self._monitor = monitor
        self._hooks_wait = hooks_wait
        self._context = release.context
        self._journal = release.context.journal

    @property
    def _writer(self) -> Object:
        return dict(self._journal.memo.get(_WRITER, {}))

    def wrote(self, revision: Revision) -> bool:
        """A Helm process that deployer started made it, and its release has not been verified since."""
        writer = self._writer
        if revision.number != writer.get("revision"):
            return revision.number in writer.get("tries", ())
        if writer["name"] == "rollback":
            return revision.operation == "rollback" and revision.id == writer["id"]
        return bool(revision.labels.get(RUN) == writer["run"])

    def has_begun(self, key: str) -> bool:
        return self._writer.get("key") == key

    def forget(self) -> None:
        self._journal.remember(_WRITER, None)

    def require_unchanged_since(self, number: int, *known: Version | None) -> None:
        newest = self._release.newest()
        if newest is None or newest.number <= number or self.wrote(newest):
            return
        if newest.is_pending or newest.id not in [version.id for version in known if version]:
            raise NeedsAttention("superseded", f"someone else has made revision {newest.number} meanwhile")

    def pending(self) -> list[Finding]:
        """Someone else's Helm may be at work."""
        newest = self._release.newest()
        theirs = newest and newest.is_pending and not self.wrote(newest)
        return [pending_finding(newest, self._release.cluster.api.now())] if newest and theirs else []

    def clear_the_way(self) -> bool:
        """End a revision that Helm would stumble over. True if there was one."""
        self.settle(wait=False)
        newest = self._release.newest()
        if newest and newest.is_pending:
            if not self._context.allows("pending-release"):
                raise Refused("pending-release", self.pending()[0].message, retryable=True)
            self.close(newest, "deployer was told that its Helm is dead")
        elif newest and newest.status == "failed" and self._release.live() is None:
            self._release.amend(newest, "uninstalled")  # or else Helm would skip the hooks of an install
        else:
            return False
        return True

    def settle(self, why: str = "it was interrupted", *, wait: bool = True) -> None:
        """Close what a dead Helm of ours left open."""
        if self._writer and (newest := self._release.newest()) and self.wrote(newest):
            self.close(newest, why, wait=wait)
        revisions = self._release.revisions()
        if any(CORRECTED in revision.labels for revision in revisions):
            self._release.undo_corrections(revision for revision in revisions if not revision.is_pending)
            revisions = self._release.revisions()
        for revision in revisions:
            if revision.is_stand_in:
                self._release.delete(revision)
        deployed = [revision for revision in revisions if revision.status == "deployed" and not revision.is_stand_in]
        for revision in deployed[:-1] if self._writer else ():
            self._release.amend(revision, "superseded")

    def close(self, revision: Revision, why: str, *, wait: bool = True) -> None:
        if wait:
            unsure = [hook for hook in revision.hooks if hook.is_work and hook.phase not in ("", "Succeeded")]
            let_finish(self._release.manifests_of_hooks(unsure), self._release.cluster)
        status, description = revision.status, ""
        if revision.is_pending:
            self._context.say(f"revision {revision.number} is {status}, and its Helm is dead: closing it")
        if revision.is_pending or status == "failed":
            # Over a failed install Helm would upgrade, and skip the hooks that an install needs.
            status = "uninstalled" if revision.operation == "install" and self.wrote(revision) else "failed"
            if revision.is_pending or "context canceled" in revision.description:
                description = f"{revision.operation.title()} was stopped: {why}"
        seen_to_succeed = self._writer.get("succeeded", ()) if self.wrote(revision) else ()
        hooks = self.hooks.concluded(revision, seen_to_succeed)
        self._release.amend(revision, status, description, **{"hooks": hooks} if hooks else {})

    def carry_out(self, operation: Operation) -> Revision:
        try:
            return self._context.retry.write(lambda: self._attempt(operation))
        except Unreachable:
            raise
        except (Failed, Refused) as error:
            with suppress(Refused):  # the next run closes it
                self.settle(f"deployer gave up ({error.reason})", wait=False)
            raise

    def _attempt(self, operation: Operation) -> Revision:
        self.settle()
        revisions, writer = self._release.revisions(), self._writer
        resumes = bool(revisions) and self.has_begun(operation.key) and self.wrote(revisions[-1])
        tries = [revision for revision in revisions if resumes and self.wrote(revision)]
        name = writer["name"] if resumes else operation.name
        done = {hook.key for r in tries for hook in r.hooks if hook.is_work and hook.phase == "Succeeded"}
        done |= set(writer.get("done", ())) if self.has_begun(operation.key) else set()
        if tries and tries[-1].status == "deployed":
            revision, by_hand = tries[-1], writer["by_hand"]
            operation.on_revision(revision)
        else:
            model, before = operation.model, f"pre-{name}"
            # Helm's wait would never end for an object that was sick before, so deployer waits and runs the hooks.
            stuck = self._hooks_wait and self._monitor.has_old_faults and model.hooks_for(f"post-{name}")
            by_hand = bool(done or stuck or operation.ran)
            if done and tries and any(hook.phase for hook in tries[-1].hooks):
                self.hooks.run_rest(tries[-1], before, done | operation.ran)
            elif not done:
                self.hooks.make_way([hook for hook in model.hooks if {before, f"post-{name}"} & {*hook.events}])
                if by_hand and model.hooks_for(before):
                    self._run_first_hooks(operation, name, tries)
            if by_hand:
                done |= {hook.key for hook in model.hooks_for(before) if hook.is_work}
            revision = self._launch(operation, name, tries, done if by_hand else None)
        manifests = list(self._release.manifests(revision).values())
        for manifest in manifests:
            if manifest["kind"] == "StatefulSet" and not self._monitor.is_old_fault(Ref.of(manifest)):
                unstick(Ref.of(manifest), self._release.cluster, backwards=name == "rollback")
        if by_hand and (after := revision.hooks_for(f"post-{name}")):
            if self._hooks_wait:
                self._context.wait(lambda: self._monitor.observe(manifests), self._monitor.signals(manifests))
            twice = {hook.key for hook in after if f"pre-{name}" in hook.events and hook.phase != "Succeeded"}
            revision = self.hooks.run_rest(revision, f"post-{name}", done - twice)
        self.settle()
        return revision

    def _run_first_hooks(self, operation: Operation, name: str, tries: Sequence[Revision]) -> None:
        """In a pending revision, which keeps their outcome. If they succeed, Helm's own takes its number."""
        run = self._announce(operation, name, tries, set())
        what = f"Rollback to {operation.model.number}" if name == "rollback" else f"Preparing {name}"
        pending = self._release.add_like(operation.model, f"pending-{name}", what, {RUN: run})
        operation.on_revision(pending)
        finished = self.hooks.run_rest(pending, f"pre-{name}", operation.ran)
        done = {hook.key for hook in finished.hooks if hook.phase} | operation.ran
        self._announce(operation, name, tries, done, pending.number)
        self._release.delete(finished)

    def _announce(
        self, operation: Operation, name: str, tries: Sequence[Revision], done: set[str] | None, number: int = 0
    ) -> str:
        """Name the coming revision's writer in the record. `done` are the hooks that ran, if Helm is to run none."""
        number = number or self._release.next_number()
        run = f"{number}-{secrets.token_hex(6)}"
        writer = {"key": operation.key, "name": name, "id": operation.model.id, "revision": number, "run": run}
        hooks = {"by_hand": done is not None, "done": sorted(done or ())}
        self._journal.remember(_WRITER, {**writer, **hooks, "tries": [revision.number for revision in tries]})
        return run

    def _launch(self, operation: Operation, name: str, tries: Sequence[Revision], done: set[str] | None) -> Revision:
        release, model = self._release, operation.model
        waits = self._hooks_wait and done is None and bool(model.hooks_for(f"post-{name}"))
        awaited = list(release.manifests(model).values()) if waits else []
        watcher = Watcher(release, self._monitor, self.hooks, awaited, self._note_success)
        command = operation.prepare().plus(NO_TIMEOUT, "--history-max=0")
        run = self._announce(operation, name, tries, done)
        number = self._writer["revision"]
        flags = {"--wait": waits, "--no-hooks": done is not None, f"--labels={RUN}={run}": name != "rollback"}
        command = command.plus(*(flag for flag, wanted in flags.items() if wanted))

        def find() -> Revision | None:
            if not (revisions := release.revisions()) or revisions[-1].number < number:
                return None
            *earlier, newest = revisions
            if not self.wrote(newest):
                raise NeedsAttention("superseded", f"someone else has started revision {newest.number} meanwhile")
            operation.on_revision(newest)
            with suppress(ApiError):  # Helm has read them by now. It may write one back, which `settle` sees
                release.undo_corrections(earlier)
            return newest

        with self._helm.start(command) as helm:
            watcher.follow(helm, find, model.hooks)
        return self._outcome(helm, find())

    def _note_success(self, hook: Hook) -> None:
        """Helm may delete it, and be killed, before it has stored that."""
        self._journal.remember(_WRITER, {**self._writer, "succeeded": [*self._writer.get("succeeded", ()), hook.key]})

    def _outcome(self, helm: process.Running, revision: Revision | None) -> Revision:
        """The answer to Helm's last write may have been lost, or that write itself."""
        if revision and (revision.status == "deployed" or helm.code == 0):
            return self._release.amend(revision, "deployed")
        complaint = complaint_in(helm.output) or f"helm {process.describe_exit(helm.code or 0)}"
        if (helm.code or 0) < 0 or is_passing(complaint) or "context canceled" in complaint:
            self._context.say(f"Helm did not get through, so it is tried again: {complaint}")
            raise Transient(complaint)
        if revision is None:
            raise Refused("helm", complaint)
        raise Failed("hook-failed" if any(hook.phase == "Failed" for hook in revision.hooks) else "helm", complaint)
