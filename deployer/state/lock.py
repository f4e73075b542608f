"""The lock on one target: it names its holder, is renewed from a thread, and expires by itself."""

import os
import secrets
import threading
from collections.abc import Callable
from contextlib import suppress

from deployer.clock import Clock
from deployer.contracts.store import Conflict, Store, Stored
from deployer.errors import DeployerError, LockLost, Refused, Transient
from deployer.parallel import Task
from deployer.retry import Retry
from deployer.state import slots
from deployer.state.holder import Holder, ci_link, this_machine, this_user

_QUEUE_POLL_SECONDS = 1.0
_LOCKS_FOR_A_SECOND_OF_LEASE = 3  # so that a whole fleet renews nine locks a second
_LONGEST_FLEET_LEASE = 300.0


def holder_of(stored: Stored | None) -> Holder | None:
    try:
        return Holder.model_validate_json(stored.text) if stored else None
    except ValueError:
        return Holder(id="", who="an unknown writer", command="?", since=0, renewed=0, seconds=float("inf"))


class Lock:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._retry = Retry(clock)  # its own: the shared one asks this lock before each write
        self.id = secrets.token_hex(8)
        self.predecessor: str | None = None  # the ID of the dead holder that the lock was taken from
        self._held: Stored | None = None
        self._renewed = 0.0
        self._lost: str | None = None
        self._tried = False
        self._released = threading.Event()
        self._renewing = threading.RLock()

    def bind(self, store: Store, label: str) -> None:
        self._store, self._label = store, label

    def inspect(self) -> Holder | None:
        """The holder, unless it has expired."""
        holder = holder_of(slots.read(self._store, self._retry, "lock"))
        return holder if holder and not holder.expired(self._store.now()) else None

    def abandoned(self) -> bool:
        holder = holder_of(slots.read(self._store, self._retry, "lock"))
        return holder is not None and holder.expired(self._store.now())

    def acquire(self, command: str, until: float, say: Callable[[str], None], among: int = 1) -> None:
        """`among` is how many locks the run takes."""
        self._lease = max(self._store.lease_seconds, min(among / _LOCKS_FOR_A_SECOND_OF_LEASE, _LONGEST_FLEET_LEASE))
        announced = None
        if self._store.knows_the_time:
            with suppress(Conflict):  # most locks are free
                return self._take(command, None, self._store.now())
        while True:
            stored = slots.read(self._store, self._retry, "lock")
            other, now = holder_of(stored), self._store.now()
            if other is None or other.id == self.id or other.expired(now):
                with suppress(Conflict):
                    self._take(command, stored, now)
                    if other:
                        self.predecessor = other.id
                        say(f"took over the expired lock of {other.describe()}")
                    return
                continue
            if self._clock.monotonic() >= until:
                raise Refused("locked", f"{self._label} is locked by {other.describe()}", retryable=True)
            if announced != other.id:
                say(f"waiting for the lock held by {other.describe()}")
                announced = other.id
            self._clock.sleep(min(_QUEUE_POLL_SECONDS, until - self._clock.monotonic()))

    def check(self) -> None:
        if self._lost:
            raise LockLost(self._lost)

    def confirm(self) -> None:
        """Before a write: a lock that may have run out must be renewed first."""
        self.check()
        if self._held and self._clock.monotonic() - self._renewed > self._lease * 2 / 3:
            self._renew()
            self.check()

    def release(self) -> None:
        """Best effort: a lock that stays behind expires."""
        self._released.set()
        if self._tried:
            with self._renewing, suppress(DeployerError, Conflict):
                self._held, held = None, self._held
                with suppress(Conflict):
                    if held:
                        return slots.delete(self._store, self._retry, "lock", held)
                stored = slots.read(self._store, self._retry, "lock")  # a write of ours may have landed unseen
                if stored and (holder := holder_of(stored)) and holder.id == self.id:
                    slots.delete(self._store, self._retry, "lock", stored)

    def break_lock(self, expected: Holder | None) -> None:
        """Remove someone else's lock, if it is still theirs."""
        while stored := slots.read(self._store, self._retry, "lock"):
            holder = holder_of(stored)
            if holder and holder.id != (expected and expected.id) and not holder.expired(self._store.now()):
                raise Refused("locked", f"{self._label} is now locked by {holder.describe()}", retryable=True)
            with suppress(Conflict):
                return slots.delete(self._store, self._retry, "lock", stored)

    def _take(self, command: str, replaces: Stored | None, now: float) -> None:
        self._holder = Holder(
            id=self.id,
            who=this_user(),
            command=command,
            link=ci_link(),
            machine=this_machine(),
            pid=os.getpid(),
            since=now,
            renewed=now,
            seconds=self._lease,
        )
        self._tried, self._renewed = True, self._clock.monotonic()
        self._held = slots.write(self._store, self._retry, "lock", self._holder.model_dump_json(), replaces)
        Task(self._keep)

    def _keep(self) -> None:
        pause = self._lease / 3
        while not self._released.wait(pause) and not self._lost:
            try:
                self._renew()
                pause = self._lease / 3
            except (Transient, DeployerError):
                pause = self._lease / 15

    def _renew(self) -> None:
        """One attempt. A lock that ran out but that nobody took is still ours."""
        with self._renewing:
            while self._held and not self._lost:
                started = self._clock.monotonic()
                text = self._holder.model_copy(update={"renewed": self._store.now()}).model_dump_json()
                try:
                    self._held, self._renewed = self._store.write("lock", text, self._held), started
                    return
                except Conflict:
                    stored = self._store.read("lock")
                other = holder_of(stored)
                if other and other.id == self.id:  # an earlier renewal landed, and its answer was lost
                    self._held = stored
                else:
                    fate = f"was taken by {other.describe()}" if other else "was removed"
                    self._lost = f"the lock on {self._label} {fate}; this run stopped writing"
