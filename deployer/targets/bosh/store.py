"""The record and the lock, as two director configs named after the deployment."""

from contextlib import suppress
from typing import Any
from urllib.parse import quote

from deployer.contracts.store import Conflict, Slot, Store, Stored, unpack
from deployer.contracts.values import Recorded, digest
from deployer.errors import Refused
from deployer.quoting import to_json
from deployer.targets.bosh import cli_yaml
from deployer.targets.bosh.director import Director, Rejected, decoded, route

_PREFIX = "deployer"  # starts the type of each config
_COMPARED_VERSIONS = 20


def list_records(director: Director) -> list[Recorded]:
    """The record of each deployment that this client may read."""
    configs = director.get("/configs", type=f"{_PREFIX}-record", latest="true")
    return [Recorded(config["name"], None, _text(config)) for config in configs]


class ConfigStore(Store):
    lease_seconds = 180.0  # each renewal is a row that the director keeps for ever

    def __init__(self, director: Director, name: str, prefix: str = _PREFIX) -> None:
        self._director = director
        self._name = name
        self._prefix = prefix

    def sibling(self, name: str) -> Store:
        return ConfigStore(self._director, f"{quote(name, safe='')[:100]}-{digest(name)[:10]}", f"{_PREFIX}-step")

    def now(self) -> float:
        return self._director.now()

    def read(self, slot: Slot) -> Stored | None:
        found = self._director.get("/configs", **self._key(slot), latest="true")
        return Stored(_text(found[0]), str(found[0]["id"])) if found else None

    def write(self, slot: Slot, text: str, replaces: Stored | None) -> Stored:
        expected = replaces.revision if replaces else "0"
        body = {**self._key(slot), "content": to_json({"text": text}), "expected_latest_id": expected}
        try:
            response = self._director.call("POST", "/configs", json=body, accept=412)
        except Refused as error:
            if error.reason != "forbidden":
                raise
            advice = f"The {slot} is a director config. Grant that scope, or set `state: local` in the plan"
            raise Refused("forbidden", f"{error.cause}\n{advice}") from None
        if response.status_code == 412:
            raise Conflict
        written = int(decoded(response)["id"])
        # The director compares and inserts in two steps, so several writers can pass. The first row wins.
        if min((row for row in self._rows(slot) if row > int(expected)), default=int(expected)) != written:
            self._director.call("DELETE", route("configs", written), accept=404)
            raise Conflict
        return Stored(text, str(written))

    def delete(self, slot: Slot, stored: Stored) -> None:
        found = self.read(slot)
        if found not in (stored, None):
            raise Conflict
        if found:  # by name, since deleting one version would bring back the one before
            self._director.call("DELETE", "/configs", params=self._key(slot), accept=404)

    def owned_by_others(self) -> set[str]:
        """What the plans of other deployments on this director have deployed, and may roll back to."""
        return {key for record in list_records(self._director) if record.name != self._name for key in _owned(record)}

    def _rows(self, slot: Slot) -> list[int]:
        """The IDs of the slot's newest versions; of the last one alone, where no history is served."""
        rows = []
        with suppress(Rejected):
            rows = self._director.get("/configs", **self._key(slot), latest="false", limit=_COMPARED_VERSIONS)
        return [int(row["id"]) for row in rows or self._director.get("/configs", **self._key(slot), latest="true")]

    def _key(self, slot: Slot) -> dict[str, str]:
        return {"type": f"{self._prefix}-{slot}", "name": self._name}


def _text(config: dict[str, Any]) -> str:
    """Content of another shape is passed on as it is, for the engine to refuse."""
    try:
        return str(cli_yaml.read_stored(config["content"])["text"])
    except (Refused, KeyError):
        return str(config["content"])


def _owned(record: Recorded) -> list[str]:
    try:
        return list(unpack(record.text)["owned"])
    except (ValueError, KeyError, TypeError):
        raise Refused("damaged-record", f"cannot tell what the record of {record.name} needs") from None
