"""What one run of SteamCMD said, and what that means. Its exit code alone tells nothing."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from deployer.process import describe_exit
from deployer.targets.steamcmd.manifest import describe_state


class Repair(Enum):
    NONE = auto()
    RETRY = auto()
    RETRY_ONCE = auto()
    CLEAR_CACHES = auto()
    DROP_MANIFEST = auto()
    VALIDATE = auto()


@dataclass(frozen=True)
class SteamError:
    reason: str
    cause: str
    repair: Repair = Repair.NONE


@dataclass(frozen=True)
class Progress:
    phase: str
    percent: float
    done: int


@dataclass(frozen=True)
class Transcript:
    lines: Sequence[str]
    code: int | None  # None: deployer ended it
    content_log: str = ""  # what this run added to it
    stalled: str | None = None


_BY_HAND = "Log in once by hand as this user (steamcmd +login NAME +quit), then leave out `password`"
_LOGIN_FAILED = r"(?:FAILED|ERROR|Login Failure)\b.*"
# Another login after one of these leads to Steam's rate limit.
_FINAL = (
    (rf"{_LOGIN_FAILED}Rate ?Limit", "rate-limited", "Wait 30 minutes or more: each attempt may extend it"),
    (rf"{_LOGIN_FAILED}(?:Two-factor code|Account Logon Denied|Invalid Login Auth Code)", "login-failed", _BY_HAND),
    (rf"{_LOGIN_FAILED}Invalid Password", "login-failed", "Check `username` and `password`"),
    (rf"{_LOGIN_FAILED}No cached credentials", "login-failed", _BY_HAND),
    (r"(?:Steam Guard|Two-factor) code:|confirm the login in the Steam Mobile app", "steam-guard", _BY_HAND),
    (r"(?:^|[\s.])password:\s*$", "login-failed", _BY_HAND),
)
_LOGIN_TIMEOUT = re.compile(r"FAILED\W.*(?:Timed? ?out|No Connection|Service Unavailable|Try ?Another ?CM)", re.I)
_OTHER_LOGIN_FAILURE = re.compile(r"FAILED login|Login Failure|(?:^|\.\.\. ?)(?:FAILED|ERROR) \(")
_ERRORS = (
    (r"No subscription", "no-subscription", Repair.NONE, "The account has no licence for it, or must not be anonymous"),
    (r"Invalid platform", "invalid-platform", Repair.NONE, "It has no build for this platform: set `platform`"),
    (r"Password check for AppId", "branch-password", Repair.NONE, "Check `branch` and `branch_password`"),
    (r"Timed out waiting for AppInfo|AppInfo request for", "appinfo-timeout", Repair.CLEAR_CACHES, "Check the network"),
    (r"Missing configuration", "missing-configuration", Repair.RETRY, "Check `app`, `platform` and the account"),
)
_STATE = re.compile(r"state (?:is )+0x([0-9a-f]+)", re.I)
_NO_SPACE = re.compile(r"Not enough disk|disk quota|No space left|Disk full", re.I)
_PROGRESS = re.compile(r"Update state \(0x[0-9a-f]+\) ([^,]*), progress: (\d+(?:[.,]\d+)?) \((\d+) / \d+\)", re.I)
_ROOT = re.compile(r"Redirecting stderr to '(/.*)/logs/stderr\.txt'|Logging directory: '(/.*)/logs'")
_NOISE = re.compile(r"IPC function call|CWorkThreadPool|\[S_API|Failed to (?:init SDL|set thread)|setlocale")
# App info holds the publisher's own text, which may say anything.
_APP_INFO = re.compile(r'\s*"')


def progress_in(line: str) -> Progress | None:
    found = _PROGRESS.search(line)
    return Progress(found[1], float(found[2].replace(",", ".")), int(found[3])) if found else None


def root_in(line: str) -> str | None:
    found = _ROOT.search(line)
    return (found[1] or found[2]) if found else None


def is_noise(line: str) -> bool:
    return bool(_NOISE.search(line))


def fatal_error(line: str) -> SteamError | None:
    """A prompt that nobody will answer, or a login that must not be tried again."""
    for pattern, reason, advice in () if _APP_INFO.match(line) else _FINAL:
        if re.search(pattern, line, re.IGNORECASE):
            return SteamError(reason, f"SteamCMD cannot log in: `{line.strip()}`. {advice}")
    return None


def error_in(transcript: Transcript) -> SteamError | None:
    """What went wrong by SteamCMD's own words, whatever it was asked to do."""
    lines = [line.strip() for line in transcript.lines if not _APP_INFO.match(line)]
    if final := next(filter(None, map(fatal_error, lines)), None):
        return final
    for line in lines:
        if _LOGIN_TIMEOUT.search(line):
            return SteamError("no-connection", f"SteamCMD cannot reach Steam: `{line}`", Repair.RETRY)
        if _OTHER_LOGIN_FAILURE.search(line):
            return SteamError("login-failed", f"SteamCMD cannot log in: `{line}`")
    errors = [line for line in lines if "error!" in line.lower()]
    for pattern, reason, repair, advice in _ERRORS:
        if line_found := next((line for line in errors if re.search(pattern, line, re.IGNORECASE)), None):
            return SteamError(reason, f"SteamCMD said `{line_found}`. {advice}", repair)
    if state := next(filter(None, map(_STATE.search, errors)), None):
        return _state_error(int(state[1], 16), transcript.content_log)
    if errors:
        return SteamError("steamcmd-error", f"SteamCMD said `{errors[0]}`", Repair.RETRY)
    if transcript.stalled:
        return SteamError("stalled", transcript.stalled, Repair.RETRY_ONCE)
    return None


def update_error(transcript: Transcript, app: int) -> SteamError | None:
    """None only for exit 0, a success line for this app, and no error. The manifest must still agree."""
    if error := error_in(transcript):
        return error
    if transcript.code:
        return SteamError("steamcmd-crashed", f"SteamCMD {describe_exit(transcript.code)}", Repair.RETRY)
    if not any(f"Success! App '{app}'" in line for line in transcript.lines):
        return SteamError(
            "no-outcome", f"SteamCMD exited 0 without saying that it installed app {app}", Repair.RETRY_ONCE
        )
    return None


def _state_error(flags: int, content_log: str) -> SteamError:
    """The number is the app's state and not a cause, which only the content log has."""
    causes = re.findall(r"update canceled ?: *(.+)", content_log)
    ended = f"the update ended in the state {describe_state(flags)}" + "".join(f": {c.strip()}" for c in causes[-1:])
    if flags in (0x202, 0x212) or _NO_SPACE.search(content_log):
        return SteamError("disk-full", f"{ended}. Free some disk space, or raise the quota")
    if flags == 0x606:
        return SteamError("disk-write", f"{ended}. Check free space and who owns the files", Repair.RETRY_ONCE)
    if flags == 0x6:
        return SteamError("update-stuck", ended, Repair.DROP_MANIFEST)
    if flags in (0x602, 0x626, 0x6A6):
        return SteamError("update-damaged", ended, Repair.VALIDATE)
    return SteamError("update-incomplete", ended, Repair.RETRY)
