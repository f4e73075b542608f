"""Copies of files that may have been edited, taken before SteamCMD re-hashes the install."""

import filecmp
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from deployer.contracts.context import Context
from deployer.targets.steamcmd import disk
from deployer.targets.steamcmd.change_log import ChangeLogFile
from deployer.targets.steamcmd.install import Install, stat_of

# In an install that deployer did not make, any file may have been edited; configuration is small.
_ANY_FILE_BYTES = 1 << 20
_SUSPECT_FILE_BYTES = 256 << 20


@contextmanager
def backed_up(install: Install, context: Context, server_stopped: bool) -> Iterator[None]:
    """Afterwards only the copies of files that did change remain."""
    changes, manifest = ChangeLogFile(install).read(), stat_of(install.manifest_file)
    kept, copied = install.new_kept_folder("edited"), []
    for name, stamp in install.files():
        suspect = install.is_save(name) or name in changes.files or (manifest and stamp.modified > manifest.modified)
        if not changes.untouched(name, stamp) and stamp.size <= (_SUSPECT_FILE_BYTES if suspect else _ANY_FILE_BYTES):
            context.checkpoint()
            with suppress(FileNotFoundError):
                if not (install.path / name).is_symlink():
                    disk.copy(install.path / name, kept / name)
                    copied.append(name)
    try:
        yield
    finally:
        overwritten = []
        for name in copied:
            file, copy = install.path / name, kept / name
            if file.is_file() and filecmp.cmp(file, copy, shallow=False):
                copy.unlink()
                disk.remove_empty_parents(copy, kept.parent)
            elif install.is_save(name) and server_stopped:
                if file.exists():
                    disk.move(file, copy.with_name(f"{copy.name}.replaced"))
                disk.copy(copy, file)
                context.say(f"put back {name}, which SteamCMD had overwritten")
            else:
                overwritten.append(name)
        if overwritten:
            context.warn(f"SteamCMD replaced {', '.join(overwritten[:5])}; the earlier content is in {kept}")
        elif not copied:
            shutil.rmtree(kept)
