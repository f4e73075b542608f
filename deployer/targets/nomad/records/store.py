"""The record and the lock, as Nomad Variables."""

import json
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Literal

from deployer.caching import cached_property
from deployer.contracts.store import Conflict, Slot, Store, Stored, unpack
from deployer.contracts.values import Recorded, digest
from deployer.targets.nomad.client.api import Api, Rejected
from deployer.targets.nomad.records import leftovers

Kind = Literal["job", "family", "step"]
_RECORD = re.compile(r"deployer/(job|family)/([\w-]*)-([0-9a-f]{8})/record")
_servers_with_variables: set[str] = set()
_probed: set[str] = set()
_probing: dict[str, threading.Lock] = {}  # for each server, so that one answer serves all of a plan's steps


class VariableStore(Store):
    """Beside the two slots, `jobs` holds copies of good jobs. python-nomad sends a namespace here only if told to."""

    capacity = 60_000

    def __init__(self, api: Api, path: str) -> None:
        self._api = api
        self.path = path

    @classmethod
    def named(cls, api: Api, kind: Kind, name: str) -> "VariableStore":
        # A path may hold few of the characters that a job ID may, so the hash keeps it unique.
        return cls(api, f"deployer/{kind}/{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:80]}-{digest(name)[:8]}")

    def sibling(self, name: str) -> "VariableStore":
        """Only `name` decides which, so that it is still found after a job's ID has changed."""
        return self.named(self._api, "step", name)

    @cached_property
    def supported(self) -> bool:
        """Nomad 1.3 has no Variables."""
        url = self._api.url
        with _probing.setdefault(url, threading.Lock()):
            if url not in _probed:  # steps wait for the first only, or in an outage they would retry in turn
                _probed.add(url)
                return self._probe()
        return url in _servers_with_variables or self._probe()

    def _probe(self) -> bool:
        try:
            self._api.retry.read(lambda: self.read("record"))
        except Rejected as error:
            if error.status == 404:
                return False
            if error.status != 403:  # reported when the record is read, unless the plan keeps it elsewhere
                raise
        else:
            _servers_with_variables.add(self._api.url)
        return True

    def has_record(self) -> bool:
        with suppress(Rejected):  # a server with no Variables, or a token that uses none
            return self._api.retry.read(lambda: self.read("record")) is not None
        return False

    def read(self, slot: Slot | Literal["jobs"]) -> Stored | None:
        variable = self._api.find(lambda: self._api.variable.get_variable(f"{self.path}/{slot}", self._api.namespace))
        return Stored(variable["Items"].get("text", ""), str(variable["ModifyIndex"])) if variable else None

    def write(self, slot: Slot | Literal["jobs"], text: str, replaces: Stored | None) -> Stored:
        body, index = {"Items": {"text": text}}, replaces.revision if replaces else 0
        variable, namespace = self._api.variable, self._api.namespace
        written = self._swap(lambda: variable.create_variable(f"{self.path}/{slot}", body, namespace, index))
        return Stored(text, str(written["ModifyIndex"]))

    def delete(self, slot: Slot | Literal["jobs"], stored: Stored) -> None:
        variable, namespace = self._api.variable, self._api.namespace
        try:
            self._swap(lambda: variable.delete_variable(f"{self.path}/{slot}", namespace, stored.revision))
        except Conflict:
            if self.read(slot):
                raise

    @property
    def knows_the_time(self) -> bool:
        return self._api.session.knows_server_time

    def now(self) -> float:
        return self._api.session.server_time()

    def _swap(self, call: Callable[[], Any]) -> Any:
        try:
            return self._api.once(call)
        except Rejected as error:
            if error.status == 409:
                raise Conflict from error
            raise


def list_records(api: Api, namespace: str, kind: Kind | None = None) -> Iterator[tuple[VariableStore, Recorded]]:
    """The records of jobs and families, in one namespace or with `*` in all."""
    try:
        listed = api.read(lambda: api.variables.get_variables(f"deployer/{kind or ''}", namespace)) or []
    except Rejected as error:
        if error.status != 404:  # Nomad 1.3
            raise
        return
    for variable in listed:
        if path := _RECORD.fullmatch(variable["Path"]):
            store = VariableStore(api.within(variable["Namespace"], api.region), path[0].removesuffix("/record"))
            if stored := api.retry.read(partial(store.read, "record")):
                yield store, Recorded(_name(path[2], path[3], stored.text), variable["Namespace"], stored.text)


def owned_jobs(record: str) -> list[str]:
    with suppress(ValueError, LookupError, TypeError):  # a damaged record is reported when it is opened
        return [leftovers.parts(owned_id)[1] for owned_id in unpack(record)["owned"]]
    return []


def _name(readable: str, hashed: str, record: str) -> str:
    """The path has lost some characters of an unusual name. The record has a job's, and any job finds its family."""
    candidates = [readable]
    with suppress(ValueError):
        candidates += map(json.loads, re.findall(r'"(?:[^"\\]|\\.)*"', json.dumps(unpack(record))))
    exact = [name for name in dict.fromkeys(candidates) if digest(name).startswith(hashed)]
    return [*exact, *owned_jobs(record), readable][0]
