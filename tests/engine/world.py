"""A small platform on a fake clock, for the engine alone. It knows the truth, and notes each broken promise."""

import itertools
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint

from deployer.clock import Clock
from deployer.contracts.protocols import Canaries, Destroys, Prunes, Recreates, Target
from deployer.contracts.store import Conflict, Location, Store, Stored
from deployer.contracts.values import (
    Diff,
    Fence,
    Finding,
    Instance,
    InstanceState,
    Leftover,
    Observation,
    Recorded,
    Rendered,
    State,
    Version,
)
from deployer.errors import Evidence, LockLost, Transient
from deployer.fields import Settings, Text

START_SECONDS = 3
REAL_COMMAND_SECONDS = 300  # the timeout of a command check, which really runs
ENTRY_POINT = EntryPoint("fake", f"{__name__}:FakeTarget", "deployer.targets")


class FakeClock(Clock):
    def __init__(self, world):
        super().__init__()
        self.world = world

    def monotonic(self):
        return self.world.now

    def sleep(self, seconds, wake=None):
        self.check()
        if wake and seconds >= REAL_COMMAND_SECONDS:
            wake.wait(seconds)
        else:
            self.world.now += max(seconds, 0.001)


@dataclass
class Machine:
    """Its tag says how it behaves: crash..., late... (dies 6 s after it is ready), stuck..., slow..., or well."""

    id: str
    tag: str
    born: float
    canary: bool = False
    broken: bool = False
    stopped: bool = False

    def crashes(self, now):
        age = now - self.born
        return int(age // 5) if self.tag.startswith("crash") else int(age // 9) if self.tag.startswith("late") else 0

    def state(self, now):
        age = now - self.born
        if self.stopped:
            return InstanceState.STOPPED
        if self.broken or (self.tag.startswith("crash") and self.crashes(now)):
            return InstanceState.SICK
        if self.tag.startswith("late"):
            return InstanceState.HEALTHY if age % 9 >= START_SECONDS else InstanceState.STARTING
        starting = age < START_SECONDS or self.tag.startswith(("crash", "stuck", "slow"))
        return InstanceState.STARTING if starting else InstanceState.HEALTHY


@dataclass
class Service:
    tag: str | None = None
    busy_until: float = 0.0
    machines: list = field(default_factory=list)
    artifacts: set = field(default_factory=set)
    flags: set = field(default_factory=set)
    lacks: object = lambda others: []  # what `predict` finds
    runs: list = field(default_factory=list)  # of one-off work: (attempt, tag)


class World:
    current = None

    def __init__(self):
        World.current = self
        self.now = 1_000_000.0
        self.services = {}
        self.slots = {}
        self.log = []
        self.broken_promises = []
        self.ids = itertools.count()
        self.begin()

    def begin(self, kill_at=None, halt=None, flaky=lambda: None, on_write=lambda what: None):
        """A new process. It dies, or with `halt` gets a signal, at the nth moment just before or after a write."""
        self.kill_at, self.halt, self.flaky, self.on_write = kill_at, halt, flaky, on_write
        self.moments, self.dead = 0, False
        self.clock = FakeClock(self)

    def service(self, name="web"):
        return self.services.setdefault(name, Service())

    def start(self, tag, canary=False):
        return Machine(f"m{next(self.ids)}", tag, self.now, canary)

    def deploy_by_hand(self, tag, name="web"):
        service = self.service(name)
        service.tag, service.machines = tag, [self.start(tag), self.start(tag)]
        service.artifacts.add(tag)
        self.now += 60

    def serving(self, name="web"):
        return sorted(m.tag for m in self.service(name).machines if m.state(self.now) is InstanceState.HEALTHY)

    def locks(self):
        return [key for key in self.slots if key[1] == "lock"]

    def read(self):
        if self.dead:
            raise LockLost("this process is dead")
        if self.flaky():
            raise Transient("no answer")

    def write(self, what, change):
        self._moment()
        self.read()
        self.on_write(what)
        result = change()
        self.log.append(what)
        self._moment()
        self.read()  # the answer may be lost too
        return result

    def _moment(self):
        self.moments += 1
        if self.moments == self.kill_at:
            if self.halt:
                self.clock.halt(self.halt)
            else:
                self.dead = True


class FakeStore(Store):
    def __init__(self, world, name):
        self.world, self.name = world, name

    def read(self, slot):
        self.world.read()
        return self.world.slots.get((self.name, slot))

    def write(self, slot, text, replaces):
        def change():
            if self.world.slots.get((self.name, slot)) != replaces:
                raise Conflict
            stored = self.world.slots[self.name, slot] = Stored(text, str(next(self.world.ids)))
            return stored

        return self.world.write(slot, change)

    def delete(self, slot, stored):
        def change():
            if self.world.slots.get((self.name, slot)) not in (stored, None):
                raise Conflict
            self.world.slots.pop((self.name, slot), None)

        self.world.write(slot, change)

    def sibling(self, name):
        return FakeStore(self.world, f"beside {name}")

    def now(self):
        return self.world.now


class FakeSettings(Settings):
    tag: Text
    service: Text = "web"
    canary: bool = False
    once: bool = False


class FakeTarget(Target, Canaries, Prunes, Recreates, Destroys):
    settings_type = FakeSettings

    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.world = World.current
        self.service = self.world.service(settings.service)

    @property
    def runs_to_completion(self):
        return self.settings.once

    def _look(self):
        self.context.retry.read(self.world.read)

    def _change(self, what, change):
        self.context.retry.write(lambda: self.world.write(f"{what} {self.settings.service}", change))

    def _version(self, tag):
        return Version(tag, f"{self.settings.service} {tag}")

    def render(self):
        return Rendered({"tag": self.settings.tag}, self.settings.tag)

    def locate(self):
        name = self.settings.service
        return Location(name, name, FakeStore(self.world, name), name)

    @classmethod
    def settings_for_name(cls, name, namespace):
        return FakeSettings(tag="", service=name)

    def records(self):
        slots = [(name, stored) for (name, slot), stored in self.world.slots.items() if slot == "record"]
        return [Recorded(name, None, stored.text) for name, stored in slots if not name.startswith("beside")]

    def diff_rollback(self, to):
        return [f"~ {self.service.tag} -> {to.id}"]

    def settle(self):
        self.world.now = max(self.world.now, self.service.busy_until)

    def live(self):
        self._look()
        return self._version(self.service.tag) if self.service.tag else None

    def preflight(self):
        return []

    def diff(self):
        return Diff(self.service.tag != self.settings.tag, [f"~ {self.settings.tag}"])

    def predict(self, others):
        return self.service.lacks([other.context.step for other in others])

    def _roll(self, tag, canary):
        service = self.service
        if service.tag != tag:
            stable = [m for m in service.machines if not m.canary]
            kept = stable if canary or all(m.tag == tag for m in stable) else []
            new = [self.world.start(tag, True)] if canary and kept else []
            service.tag, service.machines = tag, (kept + new) or [self.world.start(tag), self.world.start(tag)]
            service.artifacts.add(tag)

    def apply(self):
        tag, attempt = self.settings.tag, self.context.journal.attempt
        if self.settings.once:
            self._change("run", lambda: (attempt, tag) in self.service.runs or self.service.runs.append((attempt, tag)))
        else:
            self.context.journal.own([tag])
            self._change("apply", lambda: self._roll(tag, self.settings.canary))
        return self._version(tag)

    def observe(self, version):
        self._look()
        if self.settings.once:
            return Observation(State.FAILED if version.id.startswith("crash") else State.HEALTHY, "ran", "crashed")
        now, service = self.world.now, self.service
        instances = [
            Instance(
                m.id, m.id, m.state(now), "all", m.tag == version.id, m.canary, m.crashes(now), image=f"app:{m.tag}"
            )
            for m in service.machines
        ]
        new = [instance for instance in instances if instance.current]
        if service.tag != version.id:
            state = State.SUPERSEDED
        elif version.id.startswith("stuck"):
            state = State.BLOCKED
        elif not new or any(instance.state is not InstanceState.HEALTHY for instance in new):
            state = State.PROGRESSING
        else:
            state = State.CANARIES_READY if any(instance.canary for instance in new) else State.HEALTHY
        return Observation(state, state, "", instances, timeout=60)

    def diagnose(self, version, suspects):
        return [Evidence("log", f"{m.tag} says why") for m in self.service.machines if m.id in suspects][:1]

    def promote(self, version):
        def change():
            if any(m.canary for m in self.service.machines):
                self.service.machines = [self.world.start(version.id), self.world.start(version.id)]

        self._change("promote", change)
        return version

    def preflight_rollback(self, to):
        return [Finding("version-gone", "it was pruned")] * (to.id not in self.service.artifacts)

    def roll_back(self, failed, to):
        if to.id not in self.service.artifacts:
            self.world.broken_promises.append(f"the rollback target {to.id} was pruned")
        self._change("rollback", lambda: self._roll(to.id, canary=False))
        return to

    def withdraw(self, version):
        self._change("withdraw", lambda: vars(self.service).update(tag=None, machines=[]))

    def irreversible(self, version):
        return ["the migration"] if self.settings.once else []

    def leftovers(self, live, earlier):
        self._look()
        wanted = live.id if live else self.settings.tag
        return [
            Leftover(tag, tag, needed_by_live=tag == wanted, needed_by_earlier=any(v.id == tag for v in earlier))
            for tag in sorted(self.service.artifacts)
        ]

    def remove(self, leftover):
        if leftover.id == self.service.tag or any(m.tag == leftover.id for m in self.service.machines):
            self.world.broken_promises.append(f"pruned the live version {leftover.id}")
        if leftover.id.startswith("hand"):
            self.world.broken_promises.append(f"pruned {leftover.id}, which is not the plan's")
        self._change("prune", lambda: self.service.artifacts.discard(leftover.id))

    def fences_for(self, instance, observation):
        others = [i.id for i in observation.instances if i.id != instance.id]
        return [Fence(other, f"flag on {other}") for other in others if other not in self.service.flags]

    def set_fence(self, fence, raised):
        flags = self.service.flags
        self._change("fence", lambda: flags.add(fence.id) if raised else flags.discard(fence.id))

    def recreate(self, instance, version):
        def change():
            machines = self.service.machines
            machines[:] = [self.world.start(m.tag, m.canary) if m.id == instance.id else m for m in machines]

        self._change("recreate", change)

    def doomed(self):
        return [self.settings.service] if self.service.tag else []

    def destroy(self):
        self.withdraw(None)
