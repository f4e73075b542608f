"""Telling a rotated secret from a token that is minted at every reading, which would be deployed on every poll."""

from collections.abc import Mapping

from deployer.engine.guards import secret_fingerprints
from deployer.engine.load import Loaded, load
from deployer.engine.session import Session
from deployer.gitops.decision import last_polled, runs_of
from deployer.report.events import Reporter

_SECONDS_BETWEEN_READINGS = 1.1  # a token may hold the time in whole seconds


def stable_input(session: Session, loaded: Loaded, watched: Mapping[str, str], known: str | None) -> str:
    """The digest of the input. With no new commit it stays the `known` one, unless a second reading agrees."""
    for release in last_polled([step.record for step in loaded.steps])[:1]:
        if (release.watched.get("commit") or release.commit) == watched["commit"]:
            if release.watched["input"] == watched["named"]:
                return watched["named"]
            known = known or release.watched["input"]
    if known is None or known == watched["input"]:
        return watched["input"]
    session.clock.sleep(_SECONDS_BETWEEN_READINGS)
    silent = Reporter()
    silent.masker = session.reporter.masker
    again = load(Session(session.command, session.request, session.clock, silent), render=True)
    return watched["input"] if again.digest == loaded.digest or _has_rotated_secret(loaded, again) else known


def _has_rotated_secret(first: Loaded, second: Loaded) -> bool:
    """A secret that both readings agree on, and that the step's last release had another value of."""
    for step, again in zip(first.steps, second.steps, strict=False):
        ours, theirs = secret_fingerprints(step), secret_fingerprints(again)
        for release in runs_of([step.record])[-1:]:
            steady = (name for name in ours if ours[name] == theirs.get(name))
            if any(release.secrets.get(name, ours[name]) != ours[name] for name in steady):
                return True
    return False
