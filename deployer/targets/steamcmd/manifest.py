"""Steam's two text files: the app manifest, and the app info that SteamCMD prints."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import vdf

from deployer.contracts.values import Version

PUBLIC = "public"
_FULLY_INSTALLED = 4
_STATE_BITS = {
    0x1: "uninstalled",
    0x2: "update required",
    0x4: "fully installed",
    0x8: "update queued",
    0x10: "update optional",
    0x20: "files missing",
    0x80: "files corrupt",
    0x100: "update running",
    0x200: "update paused",
    0x400: "update started",
}


@dataclass(frozen=True)
class Build:
    app: int
    branch: str  # in lower case
    number: str | None  # None: not known

    @property
    def id(self) -> str:
        return f"{self.app}/{self.branch}/{self.number or 'unknown'}"

    @property
    def label(self) -> str:
        return (
            f"app {self.app} " + (f"build {self.number}" if self.number else "of unknown build") + f" ({self.branch})"
        )

    def as_version(self) -> Version:
        return Version(self.id, self.label)


@dataclass(frozen=True)
class Manifest:
    build: Build
    fault: str | None = None  # why it does not describe a finished install
    size: int = 0
    downloaded: int = 0


def describe_state(flags: int) -> str:
    return f"0x{flags:X} ({', '.join(name for bit, name in _STATE_BITS.items() if flags & bit) or 'no flags'})"


def parse_manifest(text: str, app: int) -> Manifest:
    state = _section(_load(text), "appstate")
    if state.get("appid", str(app)) != str(app) or not _number(state, "buildid") + _number(state, "stateflags"):
        return Manifest(Build(app, PUBLIC, None), "the app manifest is damaged")
    requested, mounted = (_branch(_section(state, name)) for name in ("userconfig", "mountedconfig"))
    installed = mounted if "mountedconfig" in state else requested
    build = Build(app, installed, str(_number(state, "buildid") or "") or None)
    fault = _fault(state)
    if not fault and "userconfig" in state and requested != installed:
        fault = f"the branch {requested} was asked for, but {installed} is installed"
    return Manifest(build, fault, _number(state, "sizeondisk"), _number(state, "bytesdownloaded"))


def _fault(state: Mapping[str, Any]) -> str | None:
    if (flags := _number(state, "stateflags")) != _FULLY_INSTALLED:
        return f"the app manifest has the state {describe_state(flags)}"
    for total, done, verb in (
        ("bytestodownload", "bytesdownloaded", "downloaded"),
        ("bytestostage", "bytesstaged", "staged"),
    ):
        if _number(state, total) != _number(state, done):
            return f"the update is unfinished: {_number(state, done)} of {_number(state, total)} bytes are {verb}"
    if _number(state, "targetbuildid") not in (0, _number(state, "buildid")):
        return f"the update to build {_number(state, 'targetbuildid')} is unfinished"
    return None if _number(state, "buildid") else "the app manifest names no build"


def published_builds(lines: Sequence[str], app: int) -> dict[str, str]:
    """Each branch's build, from the last whole block that `app_info_print` gave. Empty means unknown."""
    blocks = re.findall(rf'^"{app}"\s*\n\{{\n(?:(?!"{app}"\s*\n)[^\n]*\n)*?\}}', "\n".join(lines), re.MULTILINE)
    for block in reversed(blocks):
        # Other output can land inside the block.
        kept = [line for line in block.split("\n") if line.lstrip().startswith(('"', "{", "}"))]
        branches = _section(_load("\n".join(kept)), str(app), "depots", "branches")
        builds = {name: _number(_section(branches, name), "buildid") for name in branches}
        if any(builds.values()):
            return {name: str(number or "") for name, number in builds.items()}
    return {}


def _load(text: str) -> Mapping[str, Any]:
    try:
        loaded: Mapping[str, Any] = vdf.loads(text)
    except (SyntaxError, TypeError):
        return {}
    return loaded


def _section(value: Any, *path: str) -> dict[str, Any]:
    """With its keys in lower case, since their spelling has changed over the years."""
    found = {key.lower(): item for key, item in value.items()} if isinstance(value, dict) else {}
    return _section(found.get(path[0]), *path[1:]) if path else found


def _number(section: Mapping[str, Any], key: str) -> int:
    text = str(section.get(key, ""))
    return int(text) if text.isdecimal() and len(text) < 30 else 0


def _branch(config: Mapping[str, Any]) -> str:
    return str(config.get("betakey") or PUBLIC).lower()
