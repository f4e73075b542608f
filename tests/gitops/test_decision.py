"""States of the record that only a kill, or a second step, can bring about."""

import pytest

from deployer.gitops.decision import Action, decide
from deployer.state.record import Hold, Record
from deployer.state.release import Release

NOW = {"input": "new", "rules": "same"}


def step(status=None, reason=None, hold=None, watched=NOW):
    fields = {"attempt": "", "started": "", "by": "", "plan_digest": "digest", "reason": reason, "watched": watched}
    releases = [Release(number=2, status=status, **fields)] if status else []
    held = Hold(plan_digest="digest", because=hold[0], release=hold[1]) if hold else None
    return Record(plan="shop", releases=releases, hold=held)


CASES = {
    "never deployed": ([Record()], Action.DEPLOY),
    "one step changed and one did not": ([step("deployed"), step()], Action.SKIP),
    "a step points at a new target": ([step("deployed"), Record()], Action.DEPLOY),
    "killed while applying": ([step("applying")], Action.DEPLOY),
    "killed between steps": ([step("healthy"), step()], Action.DEPLOY),
    "killed with an earlier failure still held": ([step("applying", hold=("failed", 1))], Action.DEPLOY),
    "lost sight of a later step": ([step("healthy", hold=("failed", 2)), step("applying")], Action.DEPLOY),
    "killed while rolling back": ([step("rolling-back", "crashed")], Action.FINISH_ROLLBACK),
    "killed before undoing an earlier step": (
        [step("healthy"), step("rolled-back", "crashed")],
        Action.FINISH_ROLLBACK,
    ),
    "waiting canaries": ([step("healthy"), step("awaiting-promotion")], Action.AWAIT_PROMOTION),
    "canaries whose plan now promotes": ([step("awaiting-promotion", watched={**NOW, "rules": "old"})], Action.DEPLOY),
    "rejected canaries": ([step("rolled-back", hold=("rolled-back", 2))], Action.HOLD_ROLLBACK),
    "a failed rollback": ([step("healthy"), step("needs-attention", "crashed", ("failed", 2))], Action.HOLD_FAILURE),
    "a failure, then a rollback by hand": ([step("rolled-back", "crashed", ("rolled-back", 2))], Action.HOLD_FAILURE),
    "a failure, then a revert that changed nothing": ([step("rolled-back", "crashed")], Action.DEPLOY),
    "refused by the platform": ([step("refused", "forbidden")], Action.DEPLOY),
    "failed when run by hand": ([step("rolled-back", "crashed", ("failed", 2), watched={})], Action.HOLD_FAILURE),
    "run and rolled back by hand": ([step("reverted", hold=("rolled-back", 2), watched={})], Action.HOLD_ROLLBACK),
}


@pytest.mark.parametrize(("records", "action"), CASES.values(), ids=CASES)
def test_decision(records, action):
    assert decide(records, "digest", NOW, lambda numbers, holds=(): False).action is action
