"""Read and write records and locks, retrying safely when an answer is lost."""

from deployer.contracts.store import Slot, Store, Stored
from deployer.retry import Retry


def read(store: Store, retry: Retry, slot: Slot) -> Stored | None:
    return retry.read(lambda: store.read(slot))


def write(store: Store, retry: Retry, slot: Slot, text: str, replaces: Stored | None) -> Stored:
    def landed() -> Stored | None:
        found = store.read(slot)
        return found if found and found.text == text else None

    return retry.write(lambda: store.write(slot, text, replaces), landed)


def delete(store: Store, retry: Retry, slot: Slot, stored: Stored) -> None:
    retry.write(lambda: store.delete(slot, stored))
