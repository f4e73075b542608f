"""SteamCMD's own files: the program, its roots, their caches and logs."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

# Only these: the folders beside them hold the cached login.
_CACHES = ("appcache/appinfo.vdf", "appcache/packageinfo.vdf")
_ROOTS = ("Steam", ".steam", ".steam/steam", ".steam/root", ".steam/steamcmd")
_LOG_TAIL_BYTES = 64 * 1024


def find_program(name: str | None, path: str | None) -> Path | None:
    for candidate in [name] if name else ["steamcmd", "steamcmd.sh", "/usr/games/steamcmd"]:
        if found := shutil.which(candidate, path=path):
            return Path(found).absolute()
    return None


class SteamHome:
    def __init__(self, path: Path, program: Path | None, env: Mapping[str, str]) -> None:
        self.path = path
        self.program = program
        self.env = {**env, "HOME": str(path)}
        data = {path / ".local/share", Path({**os.environ, **env}.get("XDG_DATA_HOME") or path / ".local/share")}
        roots = [*(path / name for name in _ROOTS), *(d / name for d in data for name in ("Steam", "Steam/steamcmd"))]
        roots += [program.parent, program.resolve().parent] if program else []
        self.roots = frozenset(Path(os.path.realpath(root)) for root in roots)

    @property
    def lock_file(self) -> Path:
        return self.path / ".cache/deployer/steamcmd.lock"

    def learn(self, root: str) -> None:
        self.roots |= {Path(os.path.realpath(root))}

    def clear_caches(self) -> None:
        """Raises `OSError` if one stays."""
        for cache in filter(os.path.lexists, (root / name for root in sorted(self.roots) for name in _CACHES)):
            cache.unlink(missing_ok=True)

    def log_sizes(self) -> dict[Path, int]:
        sizes = {}
        for log in (root / "logs/content_log.txt" for root in self.roots):
            with suppress(OSError):
                sizes[log] = log.stat().st_size
        return sizes

    def logged_since(self, before: Mapping[Path, int]) -> str:
        text = ""
        for log, size in self.log_sizes().items():
            start = before.get(log, 0) if before.get(log, 0) <= size else 0  # it may have been rotated
            with suppress(OSError), log.open("rb") as file:
                file.seek(max(start, size - _LOG_TAIL_BYTES))
                text += file.read(_LOG_TAIL_BYTES).decode(errors="replace")
        return text
