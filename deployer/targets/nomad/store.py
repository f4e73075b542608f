"""The record and the lock, as two Nomad Variables."""

import re

from deployer.contracts.store import Conflict, Slot, Store, Stored
from deployer.contracts.values import digest
from deployer.errors import Transient
from deployer.targets.nomad.api import Api, Rejected


class VariableStore(Store):
    capacity = 60_000

    def __init__(self, api: Api, kind: str, name: str) -> None:
        self._api = api
        # A path may hold few of the characters that a job ID may, so the hash keeps it unique.
        self._path = f"var/deployer/{kind}/{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:80]}-{digest(name)[:8]}"

    def sibling(self, name: str) -> "VariableStore":
        """Not under this path, which may be nearly as long as Nomad allows."""
        return VariableStore(self._api, "step", f"{name}-{digest(self._path)[:8]}")

    def supported(self) -> bool:
        """Nomad 1.3 has no Variables."""
        try:
            self._api.get(f"{self._path}/record")
        except Rejected as error:
            if error.status == 404:
                return False
            if error.status != 403:  # reported when the record is read, unless the plan keeps it elsewhere
                raise
        return True

    def read(self, slot: Slot) -> Stored | None:
        variable = self._api.find(f"{self._path}/{slot}")
        return Stored(variable["Items"].get("text", ""), str(variable["ModifyIndex"])) if variable else None

    def write(self, slot: Slot, text: str, replaces: Stored | None) -> Stored:
        written = self._swap("PUT", slot, {"Items": {"text": text}}, replaces)
        if not written:
            raise Transient("Nomad did not return the variable that it wrote")
        return Stored(text, str(written["ModifyIndex"]))

    def delete(self, slot: Slot, stored: Stored) -> None:
        try:
            self._swap("DELETE", slot, None, stored)
        except Conflict:
            if self.read(slot):
                raise

    def now(self) -> float:
        return self._api.session.server_time()

    def _swap(self, method: str, slot: Slot, body: object, replaces: Stored | None) -> dict[str, int] | None:
        try:
            answer: dict[str, int] | None = self._api.send(
                method, f"{self._path}/{slot}", body, cas=replaces.revision if replaces else 0
            )
        except Rejected as error:
            if error.status == 409:
                raise Conflict from error
            raise
        return answer
