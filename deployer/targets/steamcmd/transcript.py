"""What one run of SteamCMD said, and what that means. Its exit code alone tells nothing."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from deployer.process import describe_exit
from deployer.targets.steamcmd.manifest import describe_state


class Cure(Enum):
    NONE = auto()
    RETRY = auto()
    RETRY_ONCE = auto()
    CLEAR_CACHES = auto()
    DROP_MANIFEST = auto()
    VALIDATE = auto()


@dataclass(frozen=True)
class Trouble:
    reason: str
    cause: str
    cure: Cure = Cure.NONE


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
    (r"No subscription", "no-subscription", Cure.NONE, "The account has no licence for it, or must not be anonymous"),
    (r"Invalid platform", "invalid-platform", Cure.NONE, "It has no build for this platform: set `platform`"),
    (r"Password check for AppId", "branch-password", Cure.NONE, "Check `branch` and `branch_password`"),
    (r"Timed out waiting for AppInfo|AppInfo request for", "appinfo-timeout", Cure.CLEAR_CACHES, "Check the network"),
    (r"Missing configuration", "missing-configuration", Cure.RETRY, "Check `app`, `platform` and the account"),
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


def final_trouble(line: str) -> Trouble | None:
    """A prompt that nobody will answer, or a login that must not be tried again."""
    for pattern, reason, advice in () if _APP_INFO.match(line) else _FINAL:
        if re.search(pattern, line, re.IGNORECASE):
            return Trouble(reason, f"SteamCMD cannot log in: `{line.strip()}`. {advice}")
    return None


def trouble_in(transcript: Transcript) -> Trouble | None:
    """What went wrong by SteamCMD's own words, whatever it was asked to do."""
    lines = [line.strip() for line in transcript.lines if not _APP_INFO.match(line)]
    if final := next(filter(None, map(final_trouble, lines)), None):
        return final
    for line in lines:
        if _LOGIN_TIMEOUT.search(line):
            return Trouble("no-connection", f"SteamCMD cannot reach Steam: `{line}`", Cure.RETRY)
        if _OTHER_LOGIN_FAILURE.search(line):
            return Trouble("login-failed", f"SteamCMD cannot log in: `{line}`")
    errors = [line for line in lines if "error!" in line.lower()]
    for pattern, reason, cure, advice in _ERRORS:
        if line_found := next((line for line in errors if re.search(pattern, line, re.IGNORECASE)), None):
            return Trouble(reason, f"SteamCMD said `{line_found}`. {advice}", cure)
    if state := next(filter(None, map(_STATE.search, errors)), None):
        return _state_trouble(int(state[1], 16), transcript.content_log)
    if errors:
        return Trouble("steamcmd-error", f"SteamCMD said `{errors[0]}`", Cure.RETRY)
    if transcript.stalled:
        return Trouble("stalled", transcript.stalled, Cure.RETRY_ONCE)
    return None


def update_trouble(transcript: Transcript, app: int) -> Trouble | None:
    """None only for exit 0, a success line for this app, and no error. The manifest must still agree."""
    if trouble := trouble_in(transcript):
        return trouble
    if transcript.code:
        return Trouble("steamcmd-crashed", f"SteamCMD {describe_exit(transcript.code)}", Cure.RETRY)
    if not any(f"Success! App '{app}'" in line for line in transcript.lines):
        return Trouble("no-outcome", f"SteamCMD exited 0 without saying that it installed app {app}", Cure.RETRY_ONCE)
    return None


def _state_trouble(flags: int, content_log: str) -> Trouble:
    """The number is the app's state and not a cause, which only the content log has."""
    causes = re.findall(r"update canceled ?: *(.+)", content_log)
    said = f"the update ended in the state {describe_state(flags)}" + "".join(f": {c.strip()}" for c in causes[-1:])
    if flags in (0x202, 0x212) or _NO_SPACE.search(content_log):
        return Trouble("disk-full", f"{said}. Free some disk space, or raise the quota")
    if flags == 0x606:
        return Trouble("disk-write", f"{said}. Check free space and who owns the files", Cure.RETRY_ONCE)
    if flags == 0x6:
        return Trouble("update-stuck", said, Cure.DROP_MANIFEST)
    if flags in (0x602, 0x626, 0x6A6):
        return Trouble("update-damaged", said, Cure.VALIDATE)
    return Trouble("update-incomplete", said, Cure.RETRY)
