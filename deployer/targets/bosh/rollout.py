"""Putting a manifest on the director, forwards or back, and stopping what cannot go back."""

import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from deployer.contracts.context import Context
from deployer.contracts.values import InstanceState
from deployer.errors import Failed, NeedsAttention
from deployer.targets.bosh import preflight
from deployer.targets.bosh.archive import ManifestArchive
from deployer.targets.bosh.deployment import Deployment, new_label
from deployer.targets.bosh.director import Rejected
from deployer.targets.bosh.health import InstanceRow, condition, should_run
from deployer.targets.bosh.manifest import Manifest
from deployer.targets.bosh.settings import BoshSettings
from deployer.targets.bosh.task import Task
from deployer.targets.bosh.task_runner import require_done
from deployer.targets.bosh.tasks import OURS
from deployer.targets.bosh.uploads import Uploads

STOPPED = "stopped"  # in the memo: the instances that `withdraw` stopped


def drain_parameter(settings: BoshSettings) -> dict[str, str]:
    # The director reads "true" here as the name of a group.
    groups = ["*"] if settings.skip_drain is True else settings.skip_drain or []
    return {"skip_drain": ",".join(groups)} if groups else {}


class Rollout:
    def __init__(
        self, deployment: Deployment, archive: ManifestArchive, settings: BoshSettings, context: Context
    ) -> None:
        self._deployment = deployment
        self._archive = archive
        self._settings = settings
        self._context = context

    def forward(self, manifest: Manifest, base: Manifest | None, configs: Mapping[str, Any] | None) -> None:
        """`base` is what was live at preflight, and `configs` those that its diff was made with."""
        deployment, journal = self._deployment, self._context.journal
        label = OURS + journal.attempt
        done = [task for task in deployment.tasks.find(context_id=label, verbose=2) if task.state == "done"]
        # A second call follows a recreate, which rebuilds an instance from its old spec.
        if done and not deployment.runner.changes and self._is_complete(deployment.tasks.read(done[0].id), manifest):
            self._context.say(f"task {done[0].id} has deployed this already")
            task = deployment.tasks.read(done[0].id)
        else:
            params = {"context": json.dumps(configs)} if configs else {}
            params |= {"recreate": "true"} if self._settings.recreate and not done else {}
            try:
                task = self._deploy(manifest, label, params, {base.id if base else None})
            except Failed:
                self._own(manifest)
                raise
        self._own(manifest)
        self._require_none_ignored(task, manifest, None if self._settings.recreate else base)
        self._start_withdrawn(manifest)

    def back(self, manifest: Manifest, known: Collection[str | None]) -> None:
        """`known` are the versions that may be replaced."""
        deployment = self._deployment
        deployment.runner.settle()
        before = self._archive.stored()
        if before and before.id == manifest.id and not deployment.history().half_applied():
            self._context.say("the director still has that manifest, and no deploy is half applied")
            return
        task = self._deploy(Uploads(deployment, self._context).upload_missing(manifest), new_label(), {}, known)
        self._require_none_ignored(task, manifest, before)

    def withdraw(self, unstored: Manifest | None) -> None:
        """Stop the jobs and keep the VMs and disks. The next deploy starts them again.

        `unstored` is the manifest of a first deploy that failed, without which the director acts on no instance.
        """
        deployment = self._deployment
        deployment.runner.settle()
        started = [row for row in deployment.rows() if row.desired == "started" and row.expects_vm]
        running = [row for row in started if row.processes]
        if unstored and any(condition(row)[0] is InstanceState.HEALTHY for row in running):
            self._remember_stopped(started)
            with suppress(Rejected):
                if deployment.stop_all(unstored, new_label()).state == "done":
                    return
        self._remember_stopped(running)
        for row in running:
            try:
                require_done(deployment.act_on_instance(row.name, "stop", new_label()), "stop-failed")
            except (Failed, Rejected) as error:
                # A director may refuse to act on a deployment that has never succeeded.
                if condition(row)[0] is InstanceState.HEALTHY:
                    raise
                self._context.warn(f"{row.label} is failing, and could not be stopped: {error.cause}")

    def _remember_stopped(self, rows: Sequence[InstanceRow]) -> None:
        journal = self._context.journal
        journal.remember(STOPPED, sorted({*journal.memo.get(STOPPED, ()), *(row.id for row in rows)}) or None)

    def _is_complete(self, task: Task, manifest: Manifest) -> bool:
        """Whether a finished task of this attempt left nothing for another to do."""
        stored, history = self._archive.stored(), self._deployment.history()
        complete = not history.outdated(task) and not task.skipped_ignored and not history.half_applied()
        return complete and stored is not None and stored.id == manifest.id

    def _deploy(self, manifest: Manifest, label: str, params: dict[str, str], known: Collection[str | None]) -> Task:
        def require_no_newer_change() -> None:
            stored = self._archive.stored()
            if stored and stored.id not in (*known, manifest.id) and not self._context.allows("newer-change"):
                raise NeedsAttention("superseded", f"someone else has deployed {stored.version().label}")

        settings = self._settings
        given = {
            "fix": "true" if settings.fix else None,
            "canaries": settings.canaries,
            "max_in_flight": settings.max_in_flight,
        }
        params = params | drain_parameter(settings) | {key: value for key, value in given.items() if value}
        task = self._deployment.deploy(manifest, label, params, require_no_newer_change)
        for row in self._deployment.rows() if task.not_installed else ():
            if row.id in task.not_installed and row.desired != "started":
                self._context.say(f"task {task.id} finished updating {row.id} without installing anything")
        return require_done(task, "post-deploy-failed" if task.failed_post_deploy else "deploy-failed")

    def _own(self, manifest: Manifest) -> None:
        """What the director has linked to the deployment for this manifest, and so what this plan deployed."""
        version, name = manifest.version(), self._deployment.name
        used = [item.id for item in self._deployment.uploaded() if name in item.used_by and item.is_in(version)]
        self._context.journal.own(used)

    def _require_none_ignored(self, task: Task, manifest: Manifest, base: Manifest | None) -> None:
        """A flag may have been set since the preflight."""
        if not task.skipped_ignored or self._context.allows("ignored-instances"):
            return
        rows = self._deployment.rows()
        findings = preflight.ignored(rows, preflight.changed_groups(manifest, base, self._deployment.release))
        hidden = [found.message for found in findings if not found.warning]
        if hidden or not any(row.ignored for row in rows):
            raise Failed("ignored-instances", "\n".join([f"task {task.id} skipped ignored instances", *hidden]))

    def _start_withdrawn(self, manifest: Manifest) -> None:
        if not (ours := self._context.journal.memo.get(STOPPED)):
            return
        errands = {name for name, group in manifest.groups.items() if group.get("lifecycle") == "errand"}
        down = [row for row in self._deployment.rows() if row.desired != "started" and row.group not in errands]
        chosen = [row.name for row in down if row.id in ours and should_run(row, manifest)]
        # Together if possible, since the post-deploy scripts run after each task.
        for name in ["*"] if chosen and len(chosen) == len(down) else chosen:
            self._context.say("starting what a failed release left stopped")
            require_done(self._deployment.converge(name, "started", new_label()), "deploy-failed")
        self._context.journal.remember(STOPPED, None)
