"""SIGKILL before and after every write of every operation. CI takes a seeded sample of the points."""

import itertools
import os
import random
import signal
import zlib

import pytest

from integration.platforms.fixtures import NAMES, adaptor
from integration.resilience import ledger
from integration.resilience.killers import killer_for
from integration.resilience.operations import OPERATIONS, Story
from testkit.harness import ROOT

MOMENTS = ("after", "before")
CASES = [
    (target, name)
    for target in NAMES
    for name, operation in OPERATIONS.items()
    if operation.needs is None or getattr(adaptor(target), operation.needs)
]
INTERRUPTED = [  # with SIGTERM too
    (target, name, "during")
    for target, name in CASES
    if not adaptor(target).local_state and name.startswith(("automatic-rollback", "recover"))
]
EVERY = [*((*case, moment) for moment in MOMENTS for case in CASES), *INTERRUPTED]
SAMPLED = {"nomad": 4, "kubernetes": 3, "helm": 1}  # of their operations; the other targets have each sampled once


class Sweep:
    """Each point starts where the last one ended, unless that failed."""

    def __init__(self, open_platform, target, operation):
        self._open = lambda: open_platform(target)
        self._operation, self._story = OPERATIONS[operation], None
        self.writes, self.killed = [], False

    def point(self, number, moment):
        self.writes, self.killed = [], False
        try:
            if self._story is None or self._operation.fresh:
                self._begin()
            steps = self._operation(self._story)
            run, self.writes = self._kill(number, moment, next(steps))
            self.killed = len(self.writes) == number
            if moment == "during":
                self._judge_interrupted(run)
            else:
                assert self.killed == (run.code == -signal.SIGKILL), run.text
            self._story.platform.new_machine()
            assert next(steps, None) is None
        except BaseException as error:
            error.add_note(f"killed {moment} {self.writes[-1]}" if self.killed else "not killed")
            self._end()
            raise
        ending = "interrupted" if moment == "during" else "killed"
        return {"outcome": ending if self.killed else "ran to the end", "write": self.writes[-1:]}

    def _judge_interrupted(self, run):
        """At its last writes a run may already have its result."""
        platform = self._story.platform
        assert run.code != 143 or run.expect(143, "interrupted").result["next"]
        assert run.result["reason"] != "bug" and not [*platform.locks(), *platform.flags()], run.text

    def _begin(self):
        self._end()
        self._story = Story(self._open(), self._operation.instances)
        self._kill = killer_for(self._story.platform)
        if not self._operation.fresh:
            self._story.deploy()

    def _end(self):
        if self._story:
            self._story.platform.cleanup.close()
        self._story = None


def sample():
    """The same points for the same source, and others after each change to it. KILL_SEED chooses any."""
    source = b"".join(file.read_bytes() for file in sorted(ROOT.glob("deployer/**/*.py")))
    seed = os.environ.get("KILL_SEED") or zlib.crc32(source)
    for target in NAMES:
        own, seeded = [case for case in CASES if case[0] == target], random.Random(f"{seed} {target}")
        for case in seeded.sample(own, SAMPLED.get(target, len(own))):
            yield (*case, seeded.choice(MOMENTS), seeded.randint(2, 9))


def sampled_point(open_platform, target, operation, moment, number):
    sweep = Sweep(open_platform, target, operation)
    sweep.point(number, moment)
    if not sweep.killed:  # it has fewer writes
        sweep.point(1 + number % len(sweep.writes), moment)
    assert sweep.killed


def every_point(open_platform, target, operation, moment):
    sweep, known, failed = Sweep(open_platform, target, operation), ledger.results(), []
    for number in itertools.count(1):
        key = ("kills", target, operation, f"{moment} {number}")
        result = known.get(key)
        if not (result and result["passed"]):
            result = ledger.attempt(key, lambda number=number: sweep.point(number, moment))
        if not result["passed"]:
            failed.append(f"{key[-1]}, {result['notes']}: {result['error']}")
        if result.get("outcome") == "ran to the end" or not (result["passed"] or sweep.killed):
            break
    assert not failed, "\n\n".join(failed)


@pytest.mark.parametrize(
    ("target", "operation", "moment", "number"),
    [(*case, "every") for case in EVERY] if ledger.is_full else list(sample()),
)
def test_a_killed_run_harms_nothing(open_platform, target, operation, moment, number):
    if number == "every":
        every_point(open_platform, target, operation, moment)
    else:
        sampled_point(open_platform, target, operation, moment, number)
