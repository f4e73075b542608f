"""What a release changes, and what was broken before it. A run answers only for the first.

It is stored in the record before the first write, since a run that resumes or rolls back can no longer see either.
"""

from collections.abc import Iterable, Sequence

from pydantic import BaseModel, ConfigDict

from deployer.contracts.context import Journal
from deployer.contracts.values import digest
from deployer.kube.health.interfaces import PlannedChange
from deployer.kube.health.services import PortState
from deployer.kube.objects.mentions import Users
from deployer.kube.objects.model import Object, Ref, dig, is_built_in, labels_of
from deployer.kube.objects.ownership import captured
from deployer.kube.objects.references import needs

_KEY = "baseline"  # in the memo
_HELM_MARKS = "meta.helm.sh/"


class Baseline(BaseModel):
    """Objects are named by `Ref.id`."""

    model_config = ConfigDict(defer_build=True)

    release: int
    last_good: str | None  # the ID of the last good version when it was taken
    started: float  # by the server's clock
    backwards: bool = False
    began_forwards: bool = False  # so a rollback is of a failed run, and not one that a person asked for
    changed: set[str] = set()
    affected: set[str] = set()  # the changed objects, and those whose inputs changed
    outsiders: set[str] = set()  # affected Services and routes that are not among the manifests
    unhealthy: dict[str, str] = {}  # unaffected objects, each with the digest of its spec
    ports: dict[str, dict[str, tuple[str, PortState]]] = {}  # for each Service's port, its target and its state
    broken: dict[str, list[str]] = {}  # what a route, or a workload with no pods, named and did not find
    accepted: set[str] = set()  # routes that a gateway served
    unproven: list[str] = []

    @classmethod
    def stored(cls, journal: Journal) -> "Baseline | None":
        found = journal.memo.get(_KEY)
        return cls.model_validate(found) if found else None

    @classmethod
    def to_carry_on(cls, journal: Journal) -> "Baseline | None":
        """That of this release, or of an unfinished one whose changes this release takes over."""
        found = cls.stored(journal)
        if found and found.release == journal.release:
            return found
        if found and journal.unfinished and found.last_good == last_good_id(journal):
            return found.model_copy(update={"release": journal.release})
        return None

    def store(self, journal: Journal) -> None:
        journal.remember(_KEY, self.model_dump(mode="json", exclude_defaults=True))

    def excuses(self, live: Object) -> bool:
        return self.unhealthy.get(Ref.of(live).id) == spec_digest(live)

    def old_faults(self) -> list[str]:
        """Those that no look at the objects shows."""
        closed = [
            f"{Ref.parse(id)} accepted no connection on port {port} before this run"
            for id, ports in self.ports.items()
            for port, (_, state) in ports.items()
            if state is PortState.CLOSED
        ]
        return closed + [f"before this run, {problem}" for problems in self.broken.values() for problem in problems]


def last_good_id(journal: Journal) -> str | None:
    return journal.last_good.id if journal.last_good else None


def spec_digest(live: Object) -> str:
    """Without the replica count, which an autoscaler may change at any time."""
    spec = live.get("spec")
    return digest({**spec, "replicas": None} if isinstance(spec, dict) else spec)[:12]


def changed_by(changes: Iterable[PlannedChange]) -> set[Ref]:
    """Labels and the marks of a new owner do not count: a chart's version is in the labels of all its objects."""
    return {change.ref for change in changes if _changes_content(change)}


def is_relabelled(change: PlannedChange) -> bool:
    return change.action != "none" and not labels_of(change.manifest).items() <= labels_of(change.live).items()


def affected_by(changed: set[Ref], changes: Sequence[PlannedChange]) -> set[Ref]:
    """With the objects that name a changed one."""
    inputs = {ref for ref in changed if ref.kind != "Namespace"}
    others = [change for change in changes if change.ref not in changed]
    custom = Users(change.manifest for change in others if not is_built_in(change.ref.group))
    readers = {change.ref for change in others if not inputs.isdisjoint(needs(change.manifest))}
    return changed | readers | {user for ref in inputs for user in custom.of(ref)}


def _changes_content(change: PlannedChange) -> bool:
    if change.action == "update" and change.live and change.result:
        return _content(change.live) != _content(change.result)
    return change.action != "none"


def _content(item: Object) -> Object:
    plain = captured(item)
    notes = dig(plain, "metadata", "annotations", default={})
    return {**plain, "metadata": {key: value for key, value in notes.items() if not key.startswith(_HELM_MARKS)}}
