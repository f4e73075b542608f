"""The record of a step: only what cannot be observed. docs/state.md describes the format."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field

from deployer.contracts.store import pack, unpack
from deployer.contracts.values import Fence, Version
from deployer.errors import Refused
from deployer.state.release import Checkout, Release, StepAddress, StoredModel
from deployer.state.transitions import GOOD, UNSETTLED, Status

FORMAT = 1
KEPT_RELEASES = 40


class UnreadableRecord(Refused):
    """It is damaged, or of a newer format."""


class Hold(StoredModel):
    """An input that a poller must not deploy again by itself."""

    plan_digest: str
    release: int
    because: Literal["failed", "rolled-back", "destroyed"]
    spec_digests: list[str] = []  # of what a person took away; it is held whatever its secrets and comments
    files: list[str] = []  # a poller's digests of the files that those releases' commands named; empty where unknown

    @classmethod
    def on(
        cls, releases: Sequence[Release], because: Literal["rolled-back", "destroyed"], earlier: "Hold | None"
    ) -> "Hold":
        """A person's hold on these releases, newest first, and on what an earlier one held."""
        specs = [*(earlier.spec_digests if earlier else ()), *(release.spec_digest for release in releases)]
        files = [*(earlier.files if earlier else ()), *(release.watched.get("files", "") for release in releases)]
        return cls(
            plan_digest=releases[0].plan_digest,
            release=releases[0].number,
            because=because,
            spec_digests=list(dict.fromkeys(filter(None, specs))),
            files=list(dict.fromkeys(files)),
        )


class Pause(StoredModel):
    """An operator's word that pollers leave the plan alone."""

    id: str
    by: str
    since: str
    reason: str = ""

    def describe(self) -> str:
        return f"paused by {self.by} since {self.since}" + (f": {self.reason}" if self.reason else "")


class Mend(StoredModel):
    """A release with which a poller undid drift."""

    release: int
    started: float  # Unix time
    left: list[str] = []  # the drift that outlasted it


class Polling(StoredModel):
    """What pollers, and the people who steer them, tell each other."""

    pause: Pause | None = None
    resumed: list[str] = []  # the IDs of lifted pauses, which the records of other steps may still hold
    confirmed: dict[str, str] = {}  # a `Release.watched` that was found live already, and so made no release
    confirmed_after: int = 0  # the newest run at that time
    mends: list[Mend] = []  # the latest, oldest first


class Record(StoredModel):
    format: int = FORMAT
    plan: str | None = None
    step: str | None = None
    stored_as: str | None = None
    written: str | None = None  # a digest of the step's section in the plan, to know it after a rename
    checkout: Checkout | None = None  # the newest that deployed this step, or found it unchanged
    plan_steps: list[StepAddress] = []  # with those that have left the plan, until they are destroyed or forgotten
    releases: list[Release] = []  # those that changed this step
    unchanged_in: list[Release] = []  # the plan's other releases
    done: list[str] = []  # the inputs with which one-off work has completed
    owned: list[str] = []
    fences: list[Fence] = []
    memo: dict[str, Any] = {}
    hold: Hold | None = None
    polling: Polling = Field(default_factory=Polling)

    @property
    def last(self) -> Release | None:
        """The newest release that touched the target."""
        return next((r for r in reversed(self.releases) if r.status is not Status.REFUSED), None)

    @property
    def good(self) -> list[Release]:
        """Releases that were verified and not taken back, newest first."""
        return [r for r in reversed(self.releases) if r.status in GOOD and r.kind == "run"]

    @property
    def standing(self) -> list[Release]:
        """Releases that may still be live, newest first. An unsettled one is not, once another has followed it."""
        runs = [r for r in reversed(self.releases) if r.kind == "run" and r.status is not Status.REFUSED]
        return [r for r in runs if r.status in GOOD or (r.status in UNSETTLED and r is runs[0])]

    @property
    def history(self) -> list[Release]:
        """Every release of the plan that this record knows, oldest first."""
        return sorted([*self.releases, *self.unchanged_in], key=lambda release: release.number)

    @property
    def left_live(self) -> Version | None:
        """What deployer left running, if its last change is settled."""
        last = self.last
        if last and last.status is Status.ROLLED_BACK and last.previous:
            return last.previous.version
        return last.version if last and last.status in GOOD else None

    @property
    def undone_so_far(self) -> list[int]:
        """The releases that an unfinished rollback has undone here. They stand until it is finished."""
        last = self.last
        return last.undid if last and last.status in UNSETTLED else []

    @property
    def reached_by_rollback(self) -> Release | None:
        """The release that an unfinished rollback leads to, once it has undone all the newer ones here."""
        last = self.last
        goal = last.previous.release if last and last.previous else None
        newest = next((release for release in self.standing if release.number not in self.undone_so_far), None)
        return newest if newest and newest.number == goal else None

    @property
    def is_destroyed(self) -> bool:
        """All that is left of it keeps a poller from deploying it again."""
        return self.hold is not None and self.hold.because == "destroyed"

    def release(self, number: int | None) -> Release | None:
        """This step's part in that release, if it was changed by it."""
        return next((r for r in reversed(self.releases) if r.number == number), None)

    def may_be_partly_undone(self, release: Release) -> bool:
        """Whether a rollback began to take this release back, and did not finish."""
        for later in (r for r in self.releases if r.number > release.number):
            if later.kind == "run" and later.status in GOOD:
                break  # a rollback would have had to undo that one first
            if later.kind == "rollback" and later.previous and (later.previous.release or 0) < release.number:
                return release.status in GOOD and later.status not in (*GOOD, Status.REFUSED)
        return False

    def in_history(self, number: int) -> Release | None:
        return next((r for r in reversed(self.history) if r.number == number), None)


def pause_of(records: Sequence[Record]) -> Pause | None:
    """One step's record is enough to pause a plan, or to resume it."""
    resumed = {id for record in records for id in record.polling.resumed}
    return next((pause for record in records if (pause := record.polling.pause) and pause.id not in resumed), None)


def encode(record: Record, capacity: int) -> str:
    """Drops the oldest history until the record fits, failures before good releases."""
    while True:
        text = pack(record.model_dump_json())
        fits = len(text.encode()) <= capacity
        if fits and len(record.releases) <= KEPT_RELEASES:
            return text
        if not fits and len(record.unchanged_in) > 1:
            del record.unchanged_in[: len(record.unchanged_in) // 2]
            continue
        needed = [*record.releases[-2:], *record.good[:2]]
        spare = [release for release in record.releases if not any(release is kept for kept in needed)]
        if not spare:
            cause = f"the record needs {len(text)} bytes, and its store holds {capacity}. Shorten the variables"
            raise Refused("record-too-large", cause)
        older = spare[: max(1, len(spare) // 2)]
        record.releases.remove(min(older, key=lambda release: release.status in GOOD))


def decode(text: str, where: str) -> Record:
    try:
        fields = unpack(text)
        if fields["format"] > FORMAT:
            cause = f"the record of {where} has format {fields['format']}; this deployer reads up to {FORMAT}"
            raise UnreadableRecord("newer-record", f"{cause}. Upgrade deployer")
        return Record.model_validate(fields)
    except (ValueError, KeyError, TypeError) as error:
        cause = f"the record of {where} is damaged ({type(error).__name__}); it was left as it is"
        raise UnreadableRecord("damaged-record", cause) from error
