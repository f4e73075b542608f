"""Uninstalling. A file goes only when it is certainly Steam's."""

from collections.abc import Callable

from deployer.targets.steamcmd import disk
from deployer.targets.steamcmd.change_log import ChangeLogFile
from deployer.targets.steamcmd.install import Install


def shipped_files(install: Install) -> list[str]:
    """Those that came before a server could run here, and that only updates have written since."""
    changes = ChangeLogFile(install).read()
    files = install.inventory().items()
    return [name for name, now in files if changes.untouched(name, now) and changes.files[name].origin == "install"]


def uninstall(install: Install, checkpoint: Callable[[], None]) -> None:
    files = shipped_files(install)
    install.manifest_file.unlink(missing_ok=True)  # first, so that half an install never passes for a whole one
    for name in files:
        checkpoint()
        (install.path / name).unlink()
        disk.remove_empty_parents(install.path / name, install.path)
    disk.remove_tree(install.downloading / str(install.app))
    disk.remove_tree(install.snapshots)
    ChangeLogFile(install).forget()
    for note in (install.restoring, install.lost_programs, install.options, install.unfinished):
        note.clear()
