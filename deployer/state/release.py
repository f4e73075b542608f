"""A release, as each of its steps stores it. docs/state.md describes the format."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from deployer.contracts.values import Version
from deployer.state.transitions import Event, Status, after


class StoredModel(BaseModel):
    # Fields that a later deployer adds within the same format survive a rewrite by this one.
    model_config = ConfigDict(extra="allow", hide_input_in_errors=True, defer_build=True)


class Checkout(StoredModel):
    """Where a run came from: its plan file and, in a git repository, its commit."""

    plan_file: str = ""  # from the repository's root; absolute outside one
    repository: list[str] = []  # its remotes, first commit and folder; two checkouts of it share at least one
    commit: str | None = None
    branch: str | None = None
    committed: int = 0  # Unix time
    author: str | None = None
    ancestors: list[str] = []  # the nearest, abbreviated, for a clone that has not fetched this commit

    def is_other_plan_file(self, other: "Checkout") -> bool:
        if not (self.plan_file and other.plan_file):
            return False
        unrelated = bool(self.repository and other.repository) and set(self.repository).isdisjoint(other.repository)
        return unrelated or self.plan_file != other.plan_file

    def describe_plan_file(self) -> str:
        return f"{self.plan_file} in {self.repository[0]}" if self.repository else self.plan_file


class StepAddress(StoredModel):
    """One step of a plan, and how to find its target and its record without the plan."""

    step: str
    target: str  # the kind, such as nomad
    label: str
    key: str = ""  # a digest of `Location.key`, which includes the server
    name: str | None = None
    namespace: str | None = None
    context: str | None = None
    stored_as: str | None = None  # its first name, if its record is found by that
    one_off: bool = False  # it leaves nothing running

    def is_same_target(self, other: "StepAddress") -> bool:
        """Machines may know one server by different addresses, so the keys decide only where there is no name."""
        if self.target != other.target:
            return False
        if self.name or other.name:
            return (self.name, self.namespace) == (other.name, other.namespace)
        return self.key == other.key


class ReleaseStep(StepAddress):
    changed: bool = False
    version_id: str | None = None  # known once the release is complete
    version: str | None = None


class RestorePoint(StoredModel):
    """What ran before a release, and how well."""

    version: Version
    release: int | None = None  # None: deployed by hand
    well: bool = True
    healthy_instances: int = 0


class Release(StoredModel):
    # The same in every step's record.
    number: int
    kind: Literal["run", "rollback"] = "run"
    started: str
    by: str
    commit: str | None = None
    checkout: Checkout | None = None
    variables: dict[str, Any] = {}
    plan_digest: str = ""
    watched: dict[str, str] = {}  # set when a poller made it
    steps: list[ReleaseStep] = []
    parts: int = 0  # how many steps the release was to change
    to: int | None = None  # a rollback's `--to`

    # This step's own part in it.
    status: Status
    attempt: str = ""
    digest: str = ""  # of the rendered input
    spec_digest: str = ""  # of the parsed input, without the values of secrets
    secrets: dict[str, str] = {}  # a few bits of each that it used: enough to notice a rotation
    checks: list[Any] = []  # as written in the plan, so that secrets are not
    version: Version | None = None
    images: list[str] = []
    unproven: list[str] = []  # its changes that nothing could prove
    previous: RestorePoint | None = None
    undid: list[int] = []  # the releases for which its `rollback` command has completed
    passed_over: bool = False  # it failed, and a later run found the work of its own input done
    paused: bool = False  # it has waited for promotion
    resumed: int = 0  # how often a later run has carried it on
    finished: str | None = None
    reason: str | None = None
    cause: str | None = None

    @property
    def has_unlisted_steps(self) -> bool:
        """This copy does not name every step that the release changed, as most copies in a fleet do not."""
        return len(self.steps) < self.parts

    def has_same_input(self, other: "Release") -> bool:
        """For this step, and apart from the values of secrets."""
        return self.digest == other.digest or self.spec_digest == other.spec_digest != ""

    def move(self, event: Event) -> None:
        self.status = after(self.status, event)
