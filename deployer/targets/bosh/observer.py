"""Take snapshots of a deployment, and count the crashes between them."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from deployer.contracts.context import Context
from deployer.contracts.values import InstanceState
from deployer.targets.bosh.deployment import Deployment
from deployer.targets.bosh.health import InstanceRow, Snapshot, condition
from deployer.targets.bosh.history import History
from deployer.targets.bosh.manifest import Manifest

_HAS_PROCESSES = "has_processes"


class Observer:
    def __init__(self, deployment: Deployment, context: Context, no_processes: Collection[str]) -> None:
        self.rows: Sequence[InstanceRow] = ()  # of the last look
        self._deployment = deployment
        self._context = context
        self._no_processes = no_processes
        self._had_processes: set[str] = set()
        self._crashes: Counter[str] = Counter()
        self._tasks_then = 0

    def look(self, manifest: Manifest, stored: bool) -> Snapshot:
        deployment, allows = self._deployment, self._context.allows
        holder = deployment.lock.holder()  # first: a task that ends during the listing has still spoilt it
        self._update(deployment.rows(), unlocked=holder is None)
        rows, history = self.rows, deployment.history()
        if (changed_at := deployment.runner.changed_at) is not None:  # uptime from before a change proves nothing
            since = self._context.clock.monotonic() - changed_at
            rows = [replace(row, uptime=min(row.uptime or 0, since)) for row in rows]
        return Snapshot(
            manifest,
            rows,
            without_processes=self._without_processes(history),
            excused={
                row.id
                for row in rows
                if (row.ignored and allows("ignored-instances") and row.name not in self.our_flags)
                or (row.desired != "started" and allows("leave-stopped"))
            },
            crashes=dict(self._crashes),
            half_applied=history.half_applied(),
            pending_post_deploy=None if allows("post-deploy-failed") else history.pending_post_deploy(),
            busy_with=deployment.lock.holder() if holder is None else holder,
            stored=stored,
        )

    @property
    def our_flags(self) -> set[str]:
        return {fence.id for fence in self._context.journal.fences}

    def without_own_flags(self, rows: Sequence[InstanceRow]) -> list[InstanceRow]:
        """Without the flags of a killed run, which are lifted before anything else is changed."""
        return [replace(row, ignored=False) if row.name in self.our_flags else row for row in rows]

    def reason_not_to_prune(self) -> str | None:
        """An instance or a task that may need a release or stemcell which the director shows as unused."""
        for row in self.rows:
            if row.ignored or (row.desired != "started" and row.vm):
                return f"{row.label} is skipped by deploys, and may still need it"
        tasks = self._deployment.tasks
        for task in tasks.find(state="queued,processing"):
            if task.is_deploy and (task.state == "queued" or not tasks.read(task.id).prepared):
                return f"task {task.id} is a deploy about to begin, which may need it"
        return None

    def remember_processes(self) -> None:
        """For a verified deployment: note which groups run processes."""
        running = [row for row in self.rows if row.desired == "started" and row.job_state == "running"]
        known = {row.group: any(peer.processes for peer in running if peer.group == row.group) for row in running}
        self._context.journal.remember(_HAS_PROCESSES, known)

    def _update(self, rows: Sequence[InstanceRow], unlocked: bool) -> None:
        tasks = self._deployment.runner.changes
        before = {row.id: row for row in self.rows} if unlocked and tasks == self._tasks_then else {}
        for row in rows:
            if (old := before.get(row.id)) and old.vm == row.vm and condition(old)[0] is InstanceState.HEALTHY:
                restarted = row.uptime is not None and row.uptime < (old.uptime or 0)
                self._crashes[row.id] += restarted or condition(row)[1] == "failing"
        self.rows, self._tasks_then = rows, tasks
        self._had_processes.update(row.group for row in rows if row.processes)

    def _without_processes(self, history: History) -> set[str]:
        """A blank VM looks just like one whose jobs have no process, so the latter needs proof."""
        known = self._context.journal.memo.get(_HAS_PROCESSES, {})
        groups = set(self._no_processes)
        for row in self.rows:
            if not row.blank or row.group in groups or row.group in self._had_processes or known.get(row.group):
                continue
            if row.group in known or history.installed_since(row.id, row.vm_created):
                groups.add(row.group)
        return groups
