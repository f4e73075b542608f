"""A step's record, read once under the lock and written before each change."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from deployer.contracts.store import Conflict, Store, Stored
from deployer.contracts.values import Fence, Version
from deployer.errors import LockLost
from deployer.retry import Retry
from deployer.state import slots
from deployer.state.holder import timestamp
from deployer.state.record import KEPT_RELEASES, Hold, Polling, Record, decode, encode
from deployer.state.release import Release
from deployer.state.rollback_targets import RollbackTarget
from deployer.state.transitions import GOOD, UNDER_WAY, UNSETTLED, Event, Status

_LONGEST_CAUSE = 300


class RecordJournal:
    def __init__(self, retry: Retry) -> None:
        self.record = Record()
        self.entry: Release | None = None  # the release that this command is working on
        self.unfinished = False
        self.former_name: str | None = None  # the step's, as the record had it when it was read
        self.release = 0
        self._retry = retry
        self._stored: Stored | None = None
        self._in_doubt: set[str] = set()
        self._writing = threading.RLock()
        self._deferring = False

    def bind(self, store: Store, label: str, former: Store | None = None) -> None:
        """`former` is where the record was kept before. One found there moves with the next write."""
        self._store, self._label, self._former = store, label, former

    def read(self) -> Record:
        self._stored = slots.read(self._store, self._retry, "record")
        self.record = decode(self._stored.text, self._label) if self._stored else Record()
        if self._former and (stored := slots.read(self._former, self._retry, "record")):
            former = decode(stored.text, self._label)
            self.record = former if _last_started(former) > _last_started(self.record) else self.record
        self.unfinished = bool(self.record.last and self.record.last.status in UNSETTLED)
        self.former_name = self.record.step
        return self.record

    @property
    def exists(self) -> bool:
        return self._stored is not None or bool(self.record.releases)

    @contextmanager
    def changing(self) -> Iterator[Record]:
        with self._writing:
            yield self.record
            if self._deferring:
                return
            text = encode(self.record, self._store.capacity)
            if not self._stored or text != self._stored.text:
                self._write(text)

    @contextmanager
    def deferring(self) -> Iterator[None]:
        with self._writing:
            self._deferring = True
            try:
                yield
            finally:
                self._deferring = False

    def save(self) -> None:
        with self.changing():
            pass

    def erase(self, hold: Hold | None = None) -> None:
        """Forget the step. With a `hold`, that stays, with any pause and what tells a poller which commit is held."""
        if self._former and (former := slots.read(self._former, self._retry, "record")):
            slots.delete(self._former, self._retry, "record", former)
        old, self.entry = self.record, None
        if hold:
            polled = [release.number for release in old.history if release.watched]
            numbers = {old.history[-1].number, hold.release, *polled[-1:]}
            gone = {"version": None, "previous": None, "status": Status.REVERTED}
            kept = [release.model_copy(update=gone) for release in old.history if release.number in numbers]
            self.record = Record(plan=old.plan, step=old.step, stored_as=old.stored_as, unchanged_in=kept)
            with self.changing() as record:
                record.hold, record.polling = hold, Polling(pause=old.polling.pause, resumed=old.polling.resumed)
        else:
            if self._stored:
                slots.delete(self._store, self._retry, "record", self._stored)
            self.record, self._stored = Record(), None

    def begin(self, entry: Release) -> None:
        """Always writes, so that nothing is changed whose outcome could not be recorded."""
        with self.changing() as record:
            if any(entry is release for release in record.releases):
                entry.resumed += 1
                entry.move(Event.RESUME)
            else:
                if (last := record.last) and last.status is Status.HEALTHY:
                    last.move(Event.COMPLETE)
                if entry.kind == "rollback":
                    entry.undid = list(record.undone_so_far)
                else:
                    self._abandon_rollback()
                record.releases.append(entry)
            self.entry, self.release = entry, entry.number

    def settle(self, live: Version | None) -> None:
        """Close the last release, which was unsettled, now that a run has found `live` healthy."""
        with self.changing() as record:
            last = record.last
            assert last
            self._abandon_rollback()
            if last.status in UNSETTLED:
                last.move(Event.HEAL if last.version and live and last.version.id == live.id else Event.SUPERSEDE)

    def mark(self, event: Event, reason: str | None = None, cause: str | None = None) -> None:
        assert self.entry
        with self.changing():
            self._mark(self.entry, event)
            if reason:
                self.blame(reason, cause or "")

    def blame(self, reason: str, cause: str) -> None:
        """Say what went wrong with the release. It is stored with the next write."""
        assert self.entry
        self.entry.reason, self.entry.cause = reason, cause[:_LONGEST_CAUSE]

    def finish_rollback(self, target: RollbackTarget, *, undone: bool = True) -> None:
        """Record a rollback, automatic or asked for. Without `undone`, the step's one-off work stays done."""
        with self.changing() as record:
            for release in target.undone:
                if release is self.entry:
                    self._mark(release, Event.FINISH_ROLLBACK if target.to else Event.WITHDRAW)
                elif undone:
                    _undo(release)
                elif release.status is Status.HEALTHY:
                    release.move(Event.COMPLETE)
            if target.to and (restored := record.release(target.to.release)) and restored.status is Status.REVERTED:
                restored.move(Event.RESTORE)
            if self.entry and self.entry.kind == "rollback":
                self.entry.version = target.to.version if target.to else None
                self._mark(self.entry, Event.COMPLETE)

    def mark_undone(self, releases: Iterable[Release]) -> None:
        """Record a rollback's progress, before it has come to its end."""
        with self.changing():
            for release in releases:
                _undo(release)

    def note_undone(self, releases: Sequence[Release]) -> None:
        """Record that the last `rollback` command has completed. With no releases, it went forward."""
        assert self.entry
        with self.changing():
            self.entry.undid = sorted({*self.entry.undid, *(r.number for r in releases)}) if releases else []

    def add_unchanged(self, release: Release) -> None:
        """Note a release that passed this step by. It is stored with the next write."""
        others = [known for known in self.record.unchanged_in if known.number != release.number]
        self.record.unchanged_in = [*others, release][-KEPT_RELEASES:]

    def _abandon_rollback(self) -> None:
        """An unfinished rollback will never be finished, so what it has undone no longer stands."""
        for release in filter(None, map(self.record.release, self.record.undone_so_far)):
            _undo(release)

    def _mark(self, entry: Release, event: Event) -> None:
        entry.move(event)
        entry.paused |= event is Event.PAUSE
        entry.finished = None if entry.status in UNDER_WAY else timestamp()
        if entry.status in (*GOOD, Status.AWAITING_PROMOTION):
            entry.reason = entry.cause = None
        for release in self.record.releases:
            if event is not Event.REJECT and release is not entry and release.status in UNDER_WAY:
                release.move(Event.SUPERSEDE)

    def _write(self, text: str) -> None:
        self._in_doubt.add(text)
        try:
            self._stored = slots.write(self._store, self._retry, "record", text, self._stored)
        except Conflict:
            # A write that was given up on, or interrupted, may have landed after all.
            found = slots.read(self._store, self._retry, "record")
            if not found or found == self._stored or found.text not in self._in_doubt:
                raise LockLost(f"someone else changed the record of {self._label}") from None
            self._stored = found
            self._write(text)
        self._in_doubt.clear()

    # What targets see: deployer.contracts.context.Journal.

    @property
    def attempt(self) -> str:
        return self.entry.attempt if self.entry else ""

    @property
    def noted(self) -> Version | None:
        return self.entry.version if self.entry else None

    @property
    def last_good(self) -> Version | None:
        undone = self.record.undone_so_far
        return next((release.version for release in self.record.good if release.number not in undone), None)

    @property
    def versions(self) -> Sequence[Version]:
        pairs = ((r.version, r.previous and r.previous.version) for r in reversed(self.record.releases))
        return [version for pair in pairs for version in pair if version]

    @property
    def owned(self) -> frozenset[str]:
        return frozenset(self.record.owned)

    @property
    def fences(self) -> Sequence[Fence]:
        return self.record.fences

    @property
    def memo(self) -> Mapping[str, Any]:
        return self.record.memo

    def note(self, version: Version | None) -> None:
        if self.entry and self.entry.version != version:
            with self.changing():
                self.entry.version = version

    def own(self, ids: Iterable[str]) -> None:
        if new := set(ids) - self.owned:
            with self.changing() as record:
                record.owned = sorted({*record.owned, *new})

    def remember(self, key: str, value: Any) -> None:
        if self.record.memo.get(key) != value:
            with self.changing() as record:
                record.memo = {k: v for k, v in {**record.memo, key: value}.items() if v is not None}


def _undo(release: Release) -> None:
    if release.status is not Status.SUPERSEDED:
        release.move(Event.REVERT if release.status in (Status.DEPLOYED, Status.REVERTED) else Event.FINISH_ROLLBACK)


def _last_started(record: Record) -> tuple[str, int]:
    return max(((release.started, release.number) for release in record.history), default=("", 0))
