"""The settings that commands with no plan need, kept in the record.

They are not kept in the install, since whoever can write there could then choose the commands that deployer runs.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

from deployer.contracts.context import Context
from deployer.contracts.store import FolderStore, LocalStore, state_directory, unpack
from deployer.contracts.values import Recorded
from deployer.targets.steamcmd.settings import SteamcmdSettings

_MEMO = "steamcmd"
_KEPT = {"files", "saves", "snapshot", "stop", "start", "running", "command_timeout", "env"}


def key_for(install_dir: Path | str) -> str:
    return f"steamcmd {install_dir}"


def remember(settings: SteamcmdSettings, install_dir: Path, context: Context) -> None:
    """Settings with a secret in them are left out whole."""
    kept = settings.model_dump(mode="json", include=_KEPT)
    usable = not context.reporter.masker.is_secret(kept)
    entry = {"install_dir": str(install_dir), "folder": str(context.sources.base), "settings": kept if usable else None}
    context.journal.remember(_MEMO, entry)


def recall(settings: SteamcmdSettings, context: Context) -> tuple[SteamcmdSettings, Path] | None:
    """The settings of the last good run, and the folder in which its commands ran."""
    entry: dict[str, Any] = context.journal.memo.get(_MEMO) or {}
    if not entry.get("settings"):
        return None
    folder = Path(entry["folder"])
    return settings.model_copy(update=entry["settings"]), folder if folder.is_dir() else Path(entry["install_dir"])


def list_records() -> list[Recorded]:
    """The installs that this user has deployed on this machine."""
    found = []
    for file in sorted(state_directory().glob("*/record")):
        with suppress(ValueError, KeyError, TypeError):  # the record of another target
            stored = FolderStore(file.parent).read("record")
            text = stored.text if stored else ""
            install_dir = unpack(text)["memo"][_MEMO]["install_dir"]
            if LocalStore(key_for(install_dir)).folder == file.parent:
                found.append(Recorded(install_dir, None, text))
    return found
