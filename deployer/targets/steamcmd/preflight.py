"""The checks that run before an update."""

import os

from deployer.contracts.values import Finding
from deployer.messages import did_you_mean
from deployer.targets.steamcmd.home import SteamHome
from deployer.targets.steamcmd.install import Install
from deployer.targets.steamcmd.server import Server
from deployer.targets.steamcmd.settings import SteamcmdSettings

GUARDS = {
    "disk-space": "starts a snapshot that may fill the disk",
    "no-stop": "replaces the files under a server that goes on running the earlier build",
    "other-user": "writes files that the install's owner may be unable to change",
    "unknown-branch": "asks for a branch that Steam does not list",
}
UNKNOWN_COMMANDS = Finding(
    "no-stop",
    "the record does not say how to stop and start the game server, or which files are saves. "
    "Use the plan, or stop the server yourself and --allow no-stop",
)


def local_findings(settings: SteamcmdSettings, home: SteamHome, install: Install) -> list[Finding]:
    path, findings = install.path, []
    if home.program is None:
        name = settings.executable or "steamcmd"
        findings.append(Finding("no-steamcmd", f"cannot find the program {name}. Install it, or set `executable`"))
    nearest = next(folder for folder in (path, *path.parents) if folder.exists())
    if path == path.parent or not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        findings.append(Finding("install-dir", f"{nearest} is not a folder that this user can install into"))
    elif (owner := install.owner()) not in (None, os.getuid()):
        findings.append(Finding("other-user", f"{path} belongs to the user {owner}. Run deployer as that user"))
    return findings


def stop_findings(settings: SteamcmdSettings, server: Server, install: Install) -> list[Finding]:
    """A step with `start` and no `running` passes, since its `start` may be a restart."""
    if not settings.stop and (server.is_running() or (not settings.start and install.processes())):
        cause = "the game server is running, and would go on running the earlier build"
        return [Finding("no-stop", f"{cause}. Give the step a `stop` command")]
    return []


def branch_findings(published: dict[str, str], branch: str, has_password: bool) -> list[Finding]:
    if published.get(branch):
        return []
    if not published or branch in published or has_password:  # a locked branch may be left out
        message = f"Steam did not say which build of {branch} is newest, so SteamCMD's own choice cannot be checked"
        return [Finding("unknown-build", message, warning=True)]
    hint = did_you_mean(branch, published) or f"It has: {', '.join(sorted(published)[:20])}"
    return [Finding("unknown-branch", f"the app has no branch `{branch}`. {hint}")]


def space_findings(free: int, snapshot: int, installed: int) -> list[Finding]:
    room = f"{free >> 20} MiB are free"
    if free < snapshot:
        return [Finding("disk-space", f"the snapshot needs {snapshot >> 20} MiB, and {room}")]
    if free - snapshot < installed:
        message = f"{room}, and Steam may stage up to {installed >> 20} MiB before it replaces the files"
        return [Finding("disk-space", message, warning=True)]
    return []


def advice(settings: SteamcmdSettings, checked: bool) -> list[str]:
    found = []
    if settings.start and not settings.stop:
        found.append("with no `stop` command, a server that is running has its files replaced under it")
    if settings.start and not (settings.running or checked):
        found.append("with no `running` command and no checks, nothing verifies that the server runs")
    return found
