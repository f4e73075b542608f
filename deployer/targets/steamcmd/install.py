"""An install directory: its manifest, its files, and deployer's own notes in `.deployer` inside it."""

import os
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from deployer.files import write_atomically
from deployer.targets.steamcmd.manifest import Manifest, parse_manifest

WORK = ".deployer"
# An app with no build for this platform can still succeed, with only Steam's shared libraries.
_NO_PROGRAM = re.compile(r"\.(so[.\d]*|dll|dylib|cfg|conf|ini|json|xml|ya?ml|vdf|txt|md|log|bsp|pak|vpk|sav)$", re.I)


class FileStat(NamedTuple):
    size: int
    modified: int
    changed: int  # also moved by chmod and chown
    program: bool

    def same_content(self, other: "FileStat | None") -> bool:
        return other is not None and (self.size, self.modified) == (other.size, other.modified)


class StateFile:
    """A small file in the install, for a fact that must outlive a killed run and its state directory."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self) -> str | None:
        try:
            return self._path.read_text(encoding="utf-8", errors="surrogateescape")
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, text: str) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self._path, text.encode(errors="surrogateescape"))

    def clear(self) -> None:
        self._path.unlink(missing_ok=True)


class Install:
    def __init__(
        self, path: Path, app: int, saves: Sequence[str] = (), foreign: Callable[[], Collection[Path]] = tuple
    ) -> None:
        """`foreign` gives folders that may lie inside it without being part of the game."""
        self.path = path
        self.app = app
        self.work = path / WORK
        self.manifest_file = path / f"steamapps/appmanifest_{app}.acf"
        self.downloading = path / "steamapps/downloading"
        self.snapshots = self.work / "snapshots"
        self.unfinished = StateFile(self.work / "unfinished")  # from before `stop` until after `start`
        self.restoring = StateFile(self.work / "restoring")  # the version that a rollback is putting back
        self.lost_programs = StateFile(self.work / "lost-programs")
        self.options = StateFile(self.work / "options")  # the platform and mod, which the build's number does not tell
        self._saves = saves
        self._foreign = foreign

    def make_work_folder(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        self.work.mkdir(mode=0o700, exist_ok=True)

    def new_kept_folder(self, why: str) -> Path:
        """For files that may be the user's. deployer never removes them."""
        (self.work / "kept").mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix=f"{time.strftime('%Y%m%d-%H%M%S')}-{why}-", dir=self.work / "kept"))

    def manifest(self) -> Manifest | None:
        try:
            return parse_manifest(self.manifest_file.read_text(encoding="utf-8-sig", errors="replace"), self.app)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def owner(self) -> int | None:
        """The user whose install it is. Before the first install that matters only to root, who can write anywhere."""
        if self.manifest_file.exists():
            return self.manifest_file.stat().st_uid
        return (self.path.stat().st_uid or None) if self.path.exists() and os.getuid() == 0 else None

    def is_save(self, name: str) -> bool:
        names = (name, *map(str, PurePosixPath(name).parents[:-1])) if self._saves else ()
        return any(part == pattern or fnmatchcase(part, pattern) for part in names for pattern in self._saves)

    def files(self) -> Iterator[tuple[str, FileStat]]:
        """Every file and link of the game and its saves, by relative name. Links are not followed."""
        return _walk(self.path, {self.work, self.path / "steamapps", *self._foreign()})

    def inventory(self) -> dict[str, FileStat]:
        """Without the saves that the plan names."""
        return {name: stamp for name, stamp in self.files() if not self.is_save(name)}

    def size(self) -> int:
        return sum(file.size for file in self.inventory().values())

    def free_space(self) -> int:
        return shutil.disk_usage(self.path).free

    def processes(self) -> dict[int, str]:
        """The processes that run one of its programs, each with that program's name. Only Linux tells."""
        found, foreign = {}, [folder for folder in self._foreign() if folder.is_relative_to(self.path)]
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):  # it has ended, or is another user's
                program = Path(str((folder / "exe").readlink()).removesuffix(" (deleted)"))
                if program.is_relative_to(self.path) and not any(map(program.is_relative_to, foreign)):
                    found[int(folder.name)] = program.name
        return found

    def staged_bytes(self) -> int:
        return sum(stamp.size for _, stamp in _walk(self.downloading, ()))

    def missing(self, expected: Sequence[str]) -> str | None:
        """What shows that the game is not there, whatever the manifest says."""
        if absent := [name for name in expected if not _has_content(self.path / name)]:
            return f"{self.path} lacks {', '.join(absent)}"
        if not expected and not any(may_run(name, stamp) and not self.is_save(name) for name, stamp in self.files()):
            return f"{self.path} holds no program. If the app has none, name one of its files under `files`"
        lost = [] if expected else (self.lost_programs.read() or "").splitlines()
        if lost and not any(_has_content(self.path / name) for name in lost):
            return f"the update removed {', '.join(lost[:3])} and installed no other program"
        return None


def may_run(name: str, stamp: FileStat) -> bool:
    """By name, since Steam marks whole depots as executable and others not at all."""
    return stamp.size > 0 and not _NO_PROGRAM.search(name)


def stat_of(path: Path) -> FileStat | None:
    """None for what is gone, or is neither a file nor a link."""
    with suppress(FileNotFoundError, NotADirectoryError):
        seen = path.lstat()
        if stat.S_ISREG(seen.st_mode) or stat.S_ISLNK(seen.st_mode):
            program = stat.S_ISREG(seen.st_mode) and bool(seen.st_mode & 0o111 or path.suffix.lower() == ".exe")
            return FileStat(seen.st_size, seen.st_mtime_ns, seen.st_ctime_ns, program)
    return None


def _walk(top: Path, skipped: Collection[Path]) -> Iterator[tuple[str, FileStat]]:
    for folder, folders, files in os.walk(top):
        here = Path(folder)
        folders[:] = [name for name in folders if here / name not in skipped]
        prefix = "" if here == top else f"{here.relative_to(top)}/"
        for name in (*files, *folders):
            if stamp := stat_of(here / name):
                yield prefix + name, stamp


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0
