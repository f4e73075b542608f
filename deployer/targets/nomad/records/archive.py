"""Copies of good jobs, for a rollback after Nomad has dropped their versions or someone has purged the job."""

import json
from collections.abc import Callable
from contextlib import suppress

from deployer.contracts.store import Conflict, Stored, pack, unpack
from deployer.retry import Retry
from deployer.targets.nomad.model.job import Job, same_spec
from deployer.targets.nomad.records.store import VariableStore

_MOST_COPIES = 3


class Archive:
    def __init__(self, store: VariableStore | None, retry: Retry) -> None:
        self._store = store
        self._retry = retry
        self._in_memory: list[Job] = []

    def remember(self, job: Job) -> None:
        """Keep a job for this run only, since it may hold secrets."""
        self._in_memory.append(job)

    def copies(self) -> list[Job]:
        return [*self._in_memory, *_jobs_in(self._read())]

    def save(self, job: Job | None, is_secret: Callable[[Job], bool], *, first: bool = False) -> None:
        """Store a job that holds no secret, with as many of the last ones as fit. Drop those now known to hold one."""
        if (store := self._store) is None:
            return
        if first and job and len(only := pack(json.dumps([job]))) <= store.capacity:
            with suppress(Conflict):  # there are copies after all
                self._retry.write(lambda: store.write("jobs", only, None))
                return
        stored = self._read()
        before = _jobs_in(stored)
        jobs = [other for other in before if not is_secret(other)]
        if job and len(pack(json.dumps([job]))) <= store.capacity:
            jobs = [job, *(other for other in jobs if not same_spec(other, job))][:_MOST_COPIES]
        while len(text := pack(json.dumps(jobs))) > store.capacity:
            jobs.pop()
        if jobs != before:
            with suppress(Conflict):  # under the lock, only with our own write whose answer was lost
                self._retry.write(lambda: store.write("jobs", text, stored))

    def erase(self) -> None:
        if (store := self._store) and (stored := self._read()):
            self._retry.write(lambda: store.delete("jobs", stored))

    def _read(self) -> Stored | None:
        store = self._store
        return self._retry.read(lambda: store.read("jobs")) if store else None


def _jobs_in(stored: Stored | None) -> list[Job]:
    with suppress(ValueError):
        return list(unpack(stored.text)) if stored else []
    return []
