"""Verdicts, from what was seen on disk."""

import re
from dataclasses import dataclass

from deployer.contracts.values import Diff, Instance, InstanceState, Observation, State, Version
from deployer.targets.steamcmd.manifest import Build, Manifest
from deployer.targets.steamcmd.transcript import Repair, SteamError, Transcript

# A server that has been started may take a while to show as running.
_START_TIMEOUT = 60.0
_NOTHING_NEW = re.compile(r"already up to date|\) (?:validating|verifying install),")


@dataclass(frozen=True)
class InstallStatus:
    manifest: Manifest | None
    missing: str | None = None
    unfinished: bool = False  # a run stopped the server, or began to change files, and did not finish
    running: bool | None = None  # None: the plan has no way to tell
    options: str | None = None  # those of deployer's last update

    @property
    def fault(self) -> tuple[str, str] | None:
        """The reason and the cause, if the files are not a whole build."""
        if self.manifest is None:
            return "not-installed", "there is no app manifest"
        if self.manifest.fault:
            return "bad-manifest", self.manifest.fault
        if self.missing:
            return "missing-files", self.missing
        if self.unfinished:
            return "unfinished", "an earlier run did not finish its change, and may have left the server stopped"
        return None


def judge(seen: InstallStatus, version: Version, just_started: bool = False, crashes: int = 0) -> Observation:
    """`crashes` counts how often the server was found gone after it had been seen running."""

    def verdict(state: State, summary: str, reason: str, server: InstanceState) -> Observation:
        unknown = "no `running` command tells whether it runs" if seen.running is None else ""
        detail = unknown if state is State.HEALTHY else summary
        instance = Instance("server", "the game server", server, crashes=crashes, detail=detail, host="127.0.0.1")
        lasting = 0.0 if seen.running is None or not just_started else None
        return Observation(state, summary, reason, [instance], timeout=_START_TIMEOUT, stable_for=lasting)

    if fault := seen.fault:
        return verdict(State.FAILED, fault[1], fault[0], InstanceState.SICK)
    assert seen.manifest
    build = seen.manifest.build
    if build.id != version.id:
        return Observation(State.SUPERSEDED, f"someone else has installed {build.label}", "superseded")
    if seen.running is False and just_started and not crashes:
        return verdict(State.PROGRESSING, "waiting for the game server to run", "", InstanceState.STARTING)
    if seen.running is False:
        cause = "the game server stopped soon after it started" if crashes else "the game server is not running"
        return verdict(State.FAILED, cause, "crashed" if crashes else "not-running", InstanceState.STOPPED)
    state = "installed and running" if seen.running else "installed"
    return verdict(State.HEALTHY, f"{build.label} is {state}", "", InstanceState.HEALTHY)


def false_success(
    transcript: Transcript, wanted: Build, before: Manifest | None, after: Manifest | None, missing: str | None
) -> SteamError | None:
    """Why SteamCMD's word that it succeeded is not true."""
    but = "SteamCMD reported success, but"
    if fault := InstallStatus(after, missing).fault:
        repair = Repair.VALIDATE if fault[0] == "missing-files" else Repair.RETRY
        return SteamError(fault[0], f"{but} {fault[1]}", repair)
    assert after
    if after.build.branch != wanted.branch:
        return SteamError(
            "wrong-branch", f"{but} the branch is {after.build.branch}, not {wanted.branch}", Repair.RETRY_ONCE
        )
    if wanted.number and after.build.number != wanted.number:
        return SteamError(
            "wrong-build", f"{but} the build is {after.build.number}, not {wanted.number}", Repair.RETRY_ONCE
        )
    # With no build to compare with, "fully installed" must at least have changed it. A validation need not.
    unchanged = before and not before.fault and before.build == after.build
    if not wanted.number and unchanged and not any(_NOTHING_NEW.search(line) for line in transcript.lines):
        return SteamError("wrong-build", f"{but} the build is still {after.build.number}", Repair.RETRY_ONCE)
    return None


def difference(seen: InstallStatus, wanted: Build, forced: bool, options: str | None = None) -> Diff:
    installed = seen.manifest.build if seen.manifest else None
    if not wanted.number:
        return Diff(True, [f"~ update app {wanted.app} ({wanted.branch}); Steam did not say which build is newest"])
    if installed != wanted:
        return Diff(True, [*([f"- {installed.label}"] if installed else []), f"+ {wanted.label}"])
    if seen.fault:
        return Diff(True, [f"~ mend {wanted.label}: {seen.fault[1]}"])
    if seen.options not in (None, options):
        return Diff(True, [f"- {seen.options}", f"+ {options}"])
    return Diff(forced, [f"~ update {wanted.label} again"] if forced else [])
