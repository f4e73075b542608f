"""A step's record, read once under the lock and written before each change."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from deployer.contracts.store import Conflict, Store, Stored
from deployer.contracts.values import Fence, Version
from deployer.engine import slots
from deployer.engine.holder import timestamp
from deployer.engine.record import GOOD, UNDER_WAY, UNSETTLED, Record, Release, Status, decode, encode
from deployer.errors import LockLost
from deployer.retry import Retry


class RecordJournal:
    def __init__(self, retry: Retry) -> None:
        self.record = Record()
        self.entry: Release | None = None  # the release that this command is working on
        self.unfinished = False
        self.release = 0
        self._retry = retry
        self._stored: Stored | None = None
        self._in_doubt: set[str] = set()
        self._writing = threading.RLock()

    def open(self, store: Store, label: str) -> None:
        self._store, self._label = store, label
        self._stored = slots.read(store, self._retry, "record")
        self.record = decode(self._stored.text, label) if self._stored else Record()
        self.unfinished = bool(self.record.last and self.record.last.status in UNSETTLED)

    @property
    def exists(self) -> bool:
        return self._stored is not None

    @contextmanager
    def changing(self) -> Iterator[Record]:
        with self._writing:
            yield self.record
            text = encode(self.record, self._store.capacity)
            if not self._stored or text != self._stored.text:
                self._write(text)

    def erase(self) -> None:
        if self._stored:
            slots.delete(self._store, self._retry, "record", self._stored)
        self.record, self._stored, self.entry = Record(), None, None

    def begin(self, entry: Release) -> None:
        with self.changing() as record:
            if not any(entry is release for release in record.releases):
                if (last := record.last) and last.status is Status.HEALTHY:
                    last.status = Status.DEPLOYED
                record.releases.append(entry)
            self.entry = entry

    def mark(self, status: Status, reason: str | None = None, cause: str | None = None) -> None:
        assert self.entry
        with self.changing() as record:
            self.entry.status = status
            self.entry.paused |= status is Status.AWAITING_PROMOTION
            self.entry.finished = None if status in UNDER_WAY else timestamp()
            if reason:
                self.entry.reason, self.entry.cause = reason, (cause or "")[:300]
            elif status in (*GOOD, Status.AWAITING_PROMOTION):
                self.entry.reason = self.entry.cause = None
            if status is not Status.REFUSED:
                for release in record.releases:
                    if release is not self.entry and release.status in UNDER_WAY:
                        release.status = Status.SUPERSEDED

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
        return next((release.version for release in self.record.good), None)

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

    def note(self, version: Version) -> None:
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
