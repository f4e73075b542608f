"""The guards that hold on every target, and how any guard is enforced or waived."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from deployer.contracts.values import WOULD_FAIL, Finding, Version
from deployer.engine.step import Step
from deployer.errors import Refused
from deployer.state.git import is_behind
from deployer.state.release import Checkout, Release
from deployer.state.transitions import Status

GUARDS = {
    "other-owner": "takes over a target that another plan owns",
    "other-plan": "replaces everything that another plan file of the same name deployed",
    "older-commit": "deploys a commit that the live release's commit descends from",
    WOULD_FAIL: "starts a deploy that preflight expects to fail, such as one that fits on no node",
    "retired-secret": "rolls back to a release that holds a secret which has been rotated since",
    "other-variables": "runs a `rollback` command with the variables that you give, not those of the release",
    "already-undone": "goes back to a release whose command was undone, with only its `rollback` command",
    "same-version": "runs a `rollback` command for a version that an earlier release deployed too, and still needs",
    "secret-in-arguments": "puts a secret in an argument list, where other users of the machine can read it",
    "newer-change": "acts on top of a change that someone else made",
    "not-owned": "destroys something that this plan did not deploy",
    "start-stopped": "starts an instance that someone may have stopped on purpose",
    "lose-data": "recreates an instance although its local data goes with it",
}


def enforce(step: Step, findings: Sequence[Finding]) -> None:
    """Refuse with every guard that objects, unless the plan waives it."""
    waivable = {*GUARDS, *step.target.guards}
    objections = []
    for finding in findings:
        if finding.warning:
            step.context.warn(finding.message)
        elif finding.guard in waivable and step.context.allows(finding.guard):
            step.context.warn(f"{finding.guard} is waived: {finding.message}")
        else:
            objections.append(finding)
    if objections:
        lines = [finding.message for finding in objections]
        if guards := dict.fromkeys(f"--allow {f.guard}" for f in objections if f.guard in waivable):
            lines.append(f"To go ahead all the same: {' '.join(guards)}")
        raise Refused(objections[0].guard, "\n".join(lines), retryable=all(f.retryable for f in objections))


def other_plan(step: Step, ours: Checkout, live: Version | None) -> list[Finding]:
    """Two plan files that only share a name would take each other's workloads for leftovers."""
    newest = next((release.checkout for release in step.record.standing), None)
    theirs = newest if newest and newest.plan_file else step.record.checkout
    if not (live and theirs and theirs.is_other_plan_file(ours)) or step.target.keeps_a_workload_of(live):
        return []
    message = (
        f"{step.location.label} was deployed from another plan file, {theirs.describe_plan_file()}, and this run would"
        " keep none of its workloads. If the two are unrelated, give this plan another `name`"
    )
    return [Finding("other-plan", message)]


def older_commit(step: Step, ours: Checkout, plan_file: Path) -> list[Finding]:
    record = step.record
    newest = next(iter(record.standing), None)
    known = [record.checkout] if record.checkout else []
    if newest and (not known or newest.status is not Status.DEPLOYED):
        known.append(newest.checkout or Checkout(commit=newest.commit))
    for theirs in known:
        if is_behind(ours, theirs, plan_file):
            message = (
                f"{step.location.label} is at commit {theirs.commit!s:.12}, which is newer than this checkout's"
                f" {ours.commit!s:.12}. To go back on purpose, use `deployer rollback`"
            )
            return [Finding("older-commit", message)]
    return []


def secret_fingerprints(step: Step) -> dict[str, str]:
    return {name: _fingerprint(name, value) for name, value in step.spec.secrets_used.items()}


def _fingerprint(name: str, secret: str) -> str:
    """Sixteen bits: enough to notice a rotation, and too few to single out a guess."""
    return hashlib.sha256(f"{name}\0{secret}".encode(errors="replace")).hexdigest()[:4]


def rotated_since(step: Step, earlier: Release | None, later: Release | None) -> list[str]:
    """The secrets that going back would retire again. One-off work is always given today's."""
    if earlier is None or later is None or step.target.runs_to_completion:
        return []
    return [name for name, then in earlier.secrets.items() if later.secrets.get(name, then) != then]


def retired_secret(step: Step, number: int | None) -> list[Finding]:
    earlier, todays = step.record.release(number), step.spec.sources.secrets
    names = rotated_since(step, earlier, next(iter(step.record.good), None))
    if earlier:  # a secret that has been set back is not retired
        names = [name for name in names if _fingerprint(name, todays.get(name, "")) != earlier.secrets[name]]
    if not names:
        return []
    message = (
        f"release {number} holds an earlier value of {', '.join(f'`{name}`' for name in names)}, which was rotated"
        " since. To go back with today's secrets, `deployer run` that release's files and variables"
    )
    return [Finding("retired-secret", message)]
