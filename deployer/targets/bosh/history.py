"""What the director's earlier deploys left undone, which neither its diff nor its listing shows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from deployer.targets.bosh.task import Task
from deployer.targets.bosh.tasks import OURS

FENCED = f"{OURS}recreate-"  # labels a task that ran while every other instance was ignored
_STARTS = ("start instance", "restart instance", "recreate instance")  # the tasks of `--no-converge`


@dataclass(frozen=True)
class History:
    listed: Sequence[Task]  # newest first
    read: Callable[[int], Task]  # events are fetched only when a question needs them

    def half_applied(self) -> Task | None:
        """A deploy that changed instances and then failed, with no complete one since."""
        for task in self._deploys():
            if task.state == "done":
                return None
            if self.read(task.id).touched_instances:
                return self.read(task.id)
        return None

    def last_complete(self) -> Task | None:
        return next((self.read(task.id) for task in self._deploys() if task.state == "done"), None)

    def outdated(self, deploy: Task) -> set[str]:
        """The instances that this deploy passed over as stopped, and that were then started from their old spec.

        An update of only tags or DNS installs nothing either, but no such start follows it.
        """
        starts = [
            task
            for task in self.listed
            if task.id > deploy.id and (task.description.startswith(_STARTS) or task.context_id.startswith(FENCED))
        ]
        return {key for key in deploy.not_installed if any(self.read(task.id).mentions(key) for task in starts)}

    def pending_post_deploy(self) -> Task | None:
        """A deploy whose post-deploy scripts did not pass. They run again only in one that updates something."""
        deploys = list(self._deploys())
        while deploys and deploys[-1].state == "done":
            deploys.pop()
        for task in (self.read(listed.id) for listed in deploys):
            if task.missed_post_deploy:
                return task
            if task.state == "done" and task.updates("finished"):
                return None
        return None

    def installed_since(self, instance: str, moment: float) -> bool:
        """Whether a deploy put the jobs on this instance after that moment."""
        times = (self.read(task.id).installed.get(instance) for task in self._deploys())
        return next((time >= moment for time in times if time is not None), False)

    def _deploys(self) -> Iterator[Task]:
        return (t for t in self.listed if t.is_deploy and t.finished and not t.context_id.startswith(FENCED))
