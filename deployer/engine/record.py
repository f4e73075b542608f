"""The record of a step: only what cannot be observed. docs/state.md describes the format."""

from enum import StrEnum
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from deployer.contracts.store import pack, unpack
from deployer.contracts.values import Fence, Version
from deployer.errors import Refused

FORMAT = 1
KEPT_RELEASES = 40


class Status(StrEnum):
    APPLYING = "applying"
    AWAITING_PROMOTION = "awaiting-promotion"
    HEALTHY = "healthy"  # this step is verified; the rest of the plan is not yet
    ROLLING_BACK = "rolling-back"
    DEPLOYED = "deployed"
    REVERTED = "reverted"  # was deployed, until someone asked for a rollback
    ROLLED_BACK = "rolled-back"
    FAILED = "failed"  # with nothing to go back to
    NEEDS_ATTENTION = "needs-attention"
    REFUSED = "refused"  # by the platform, which changed nothing
    SUPERSEDED = "superseded"  # left unsettled, until a later release took over


GOOD = (Status.HEALTHY, Status.DEPLOYED)
UNDER_WAY = (Status.APPLYING, Status.AWAITING_PROMOTION, Status.ROLLING_BACK)
UNSETTLED = (*UNDER_WAY, Status.NEEDS_ATTENTION)


class _Stored(BaseModel):
    # Fields that a later release adds within the same format survive a rewrite by this one.
    model_config = ConfigDict(extra="allow", hide_input_in_errors=True)


class RestorePoint(_Stored):
    """What ran before a release, and how well."""

    version: Version
    release: int | None = None  # None: deployed by hand
    well: bool = True
    healthy_instances: int = 0


class Release(_Stored):
    number: int
    kind: Literal["run", "rollback"] = "run"
    status: Status
    attempt: str
    digest: str = ""  # of this step's rendered input
    plan_digest: str = ""
    started: str
    finished: str | None = None
    by: str
    commit: str | None = None
    watched: dict[str, str] = {}  # set when a poller made it
    variables: dict[str, Any] = {}
    checks: list[Any] = []  # as written in the plan, so that secrets are not
    version: Version | None = None
    previous: RestorePoint | None = None
    paused: bool = False  # it has waited for promotion
    parts: int = 0  # how many steps the release was to change
    to: int | None = None  # a rollback's `--to`
    reason: str | None = None
    cause: str | None = None


class Hold(_Stored):
    """An input that a poller must not deploy again by itself."""

    plan_digest: str
    release: int
    because: Literal["failed", "rolled-back"]


class Record(_Stored):
    format: int = FORMAT
    plan: str | None = None
    step: str | None = None
    releases: list[Release] = []
    owned: list[str] = []
    fences: list[Fence] = []
    memo: dict[str, Any] = {}
    hold: Hold | None = None

    @property
    def last(self) -> Release | None:
        """The newest release that touched the target."""
        return next((r for r in reversed(self.releases) if r.status is not Status.REFUSED), None)

    @property
    def good(self) -> list[Release]:
        """Releases that were verified and not taken back, newest first."""
        return [r for r in reversed(self.releases) if r.status in GOOD and r.kind == "run"]

    def release(self, number: int | None) -> Release | None:
        return next((r for r in reversed(self.releases) if r.number == number), None)


def encode(record: Record, capacity: int) -> str:
    """Drops the oldest history until the record fits, failures before good releases."""
    while True:
        text = pack(record.model_dump_json())
        fits = len(text.encode()) <= capacity
        if fits and len(record.releases) <= KEPT_RELEASES:
            return text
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
            raise Refused("newer-record", f"{cause}. Upgrade deployer")
        return Record.model_validate(fields)
    except (ValueError, KeyError, TypeError) as error:
        cause = f"the record of {where} is damaged ({type(error).__name__}); it was left as it is"
        raise Refused("damaged-record", cause) from error
