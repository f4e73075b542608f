"""The record and the lock, each in a manager secret.

Creating a secret is the manager's only atomic write. Replacing and deleting one are a read and then a write.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from deployer.clock import Clock
from deployer.contracts.store import Conflict, Slot, Store, Stored
from deployer.contracts.values import Recorded, digest
from deployer.errors import Refused
from deployer.parallel import each
from deployer.targets.cloudify.client import ApiError, Client, path
from deployer.targets.cloudify.model import fit_id

TAKEOVER_SECONDS = 1.5


def secret_route(kind: str, deployment: str) -> str:
    return path("secrets", fit_id(f"deployer-{kind}-{deployment}"))


def list_records(client: Client) -> list[Recorded]:
    """The record of each deployment in the tenant. A listing of secrets has no values, so each is read."""
    prefix = "deployer-record-"
    keys = [item["key"] for item in client.pages("secrets", {"_search": prefix}) if item["key"].startswith(prefix)]
    found = each(lambda key: client.find(path("secrets", key)) or {}, sorted(keys))
    tenant = client.connection.tenant
    return [Recorded(item["key"].removeprefix(prefix), tenant, item["value"]) for item in found if item.get("value")]


class SecretStore(Store):
    capacity = 250_000

    def __init__(self, client: Client, deployment: str, clock: Clock, prefix: str = "") -> None:
        self._client = client
        self._deployment = deployment
        self._clock = clock
        self._prefix = prefix
        self._own_lock: str | None = None

    def sibling(self, name: str) -> Store:
        readable = re.sub(r"[^A-Za-z0-9]+", "-", name)[:100]
        return SecretStore(self._client, f"{readable}-{digest(name)[:10]}", self._clock, "step-")

    def read(self, slot: Slot) -> Stored | None:
        with self._needing("secret_get"):
            secret = self._client.find(self._route(slot))
        if secret is None:
            return None
        if not secret.get("value"):
            raise Refused("forbidden", f"the value of /{self._route(slot)} is hidden from this user; unhide it")
        return Stored(str(secret["value"]), digest(secret["value"]))

    def write(self, slot: Slot, text: str, replaces: Stored | None) -> Stored:
        written = Stored(text, digest(text))
        if replaces is None:
            with self._needing("secret_create"):
                body = {"value": text, "update_if_exists": False, "is_hidden_value": False}
                self._client.call("PUT", self._route(slot), json=body)
        else:
            if self.read(slot) != replaces:
                raise Conflict
            with self._needing("secret_update"):
                self._client.call("PATCH", self._route(slot), json={"value": text})
            if slot == "lock" and replaces.text != self._own_lock:
                # Others may be taking the same expired lock. The last to write wins, so let them all write.
                self._clock.sleep(TAKEOVER_SECONDS)
                if self.read(slot) != written:
                    raise Conflict
        if slot == "lock":
            self._own_lock = text
        return written

    def delete(self, slot: Slot, stored: Stored) -> None:
        found = self.read(slot)
        if found not in (stored, None):
            raise Conflict
        if found:
            with self._needing("secret_delete"):
                self._client.call("DELETE", self._route(slot))

    def now(self) -> float:
        return self._client.session.server_time()

    def _route(self, slot: Slot) -> str:
        return secret_route(self._prefix + slot, self._deployment)

    @contextmanager
    def _needing(self, right: str) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            if error.code in ("conflict_error", "not_found_error"):
                raise Conflict from error
            if error.status == 403 and "tenant name" not in error.cause:
                advice = f"The record and the lock need the right {right}. Grant it, or set `state: local` in the plan"
                raise Refused("forbidden", f"{error.cause}\n{advice}") from error
            raise
