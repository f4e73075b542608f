"""Going back, which SteamCMD cannot do. Only what updates changed is put back, and nothing is deleted."""

import json
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from urllib.parse import quote

from deployer.contracts.context import Context
from deployer.contracts.values import Leftover, Version
from deployer.files import write_atomically
from deployer.messages import join_names
from deployer.targets.steamcmd import disk
from deployer.targets.steamcmd.change_log import ChangeLogFile, Entry
from deployer.targets.steamcmd.install import FileStat, Install, stat_of

# Manifests only, saved before every update: enough when the update failed before it changed a file.
_LAST = "last"


@dataclass(frozen=True)
class Snapshot:
    folder: Path
    version: Version
    change: int  # the change log's number when it was taken
    options: str | None = None


class Action(Enum):
    NOTHING = auto()
    LEAVE = auto()  # it may be a save
    PUT_BACK = auto()
    TAKE_AWAY = auto()


def action_for(entry: Entry, now: FileStat | None, then: FileStat | None) -> Action:
    """What a rollback does with a file that changed during an update."""
    if now is None or now.same_content(then):
        return Action.PUT_BACK if now is None and then else Action.NOTHING
    written_since = not now.same_content(entry.stamp)
    if then is None:
        return Action.LEAVE if written_since or entry.origin == "unsure" else Action.TAKE_AWAY
    return Action.LEAVE if written_since and not (now.program or then.program) else Action.PUT_BACK


def name_of(version: Version) -> str:
    return quote(version.id.replace("/", "-"), safe="")


class Snapshots:
    def __init__(self, install: Install, context: Context) -> None:
        self._folder = install.snapshots
        self._install = install
        self._changes = ChangeLogFile(install)
        self._context = context

    def last(self) -> Snapshot | None:
        return self._open(_LAST)

    def find(self, version: Version) -> Snapshot | None:
        """One with files is preferred: it serves whatever has changed."""
        found = (self._open(name) for name in (name_of(version), _LAST))
        known_since = self._changes.read().known_since
        return next((s for s in found if s and s.version.id == version.id and s.change >= known_since), None)

    def take(self, version: Version, with_files: bool | None) -> None:
        """The manifests are always saved. With None the files are too, if they can be without harm."""
        install, context = self._install, self._context
        self._save(_LAST, version)
        if with_files is False:
            return
        no_way_back, manifest = f"so there is no way back to {version.label}", install.manifest()
        # Steam stages an update beside the install, and the server needs room too.
        if with_files is None and install.free_space() < 2 * install.size() + (manifest.size if manifest else 0):
            context.warn(f"the disk has too little room for a snapshot, {no_way_back}")
            return
        context.journal.own([name_of(version)])
        context.say(f"taking a snapshot of {version.label}")
        try:
            self._save(name_of(version), version)
        except OSError as error:
            if with_files:
                raise
            context.warn(f"the snapshot failed ({error}), {no_way_back}")

    def leftovers(self, live: Version | None, earlier: Sequence[Version]) -> list[Leftover]:
        needed = {name_of(version) for version in earlier}
        return [
            Leftover(
                name,
                f"the snapshot {name}",
                needed_by_live=live is not None and name == name_of(live),
                needed_by_earlier=name in needed,
                gone=not os.path.lexists(self._folder / name),
            )
            for name in sorted(self._context.journal.owned)
        ]

    def remove(self, name: str) -> None:
        (self._folder / name / "about.json").unlink(missing_ok=True)  # first, so that half a snapshot is none
        disk.remove_tree(self._folder / name)

    def why_not_restorable(self, version: Version) -> str | None:
        """Why that version cannot be put back."""
        snapshot, changes = self.find(version), self._changes.read()
        if snapshot and changes.build != self._changes.installed() and not self._install.restoring.read():
            return f"the install was updated outside deployer since the snapshot of {version.label}"
        if snapshot is None or (snapshot.folder.name == _LAST and self._changed_files(snapshot)):
            return f"there is no usable snapshot of {version.label}, and SteamCMD cannot install an earlier build"
        return None

    def differs(self, snapshot: Snapshot) -> bool:
        return bool(self._install.restoring.read() or self._changed_files(snapshot))

    def preview(self, snapshot: Snapshot) -> list[str]:
        """A line for each file that `restore` would put back or take away."""
        signs = {Action.PUT_BACK: "~", Action.TAKE_AWAY: "-"}
        actions = {
            name: action_for(entry, stat_of(self._install.path / name), stat_of(snapshot.folder / "files" / name))
            for name, entry in sorted(self._changed_files(snapshot).items())
        }
        return [f"{signs[action]} {name}" for name, action in actions.items() if action in signs]

    def restore(self, snapshot: Snapshot) -> None:
        """Safe to repeat after a kill."""
        install = self._install
        changes = self._changes.read() if install.restoring.read() else self._changes.catch_up()
        install.restoring.write(snapshot.folder.name)
        kept, left = install.new_kept_folder("rollback"), []
        changes.change += 1
        # What the update removed comes last: something that it added may have the same name.
        for name, entry in sorted(self._changed_files(snapshot).items(), key=lambda item: item[1].stamp is None):
            self._context.checkpoint()
            file, saved = install.path / name, snapshot.folder / "files" / name
            action = action_for(entry, stat_of(file), stat_of(saved))
            if action is Action.LEAVE:
                left.append(name)
                continue
            if action is not Action.NOTHING:
                self._replace(file, saved if action is Action.PUT_BACK else None, kept / name)
            changes.files[name] = Entry(changes.change, stat_of(file), entry.origin)
        for manifest in (snapshot.folder / "manifests").iterdir():
            self._replace(install.manifest_file.with_name(manifest.name), manifest, None)
        changes.build = self._changes.installed()
        self._changes.write(changes)
        if snapshot.options:
            install.options.write(snapshot.options)
        else:
            install.options.clear()
        install.lost_programs.clear()
        install.restoring.clear()
        self._report(kept, left)

    def finish_restoring(self) -> None:
        """Half a rollback is under a manifest that does not describe it, so SteamCMD would not mend it."""
        if (name := self._install.restoring.read()) and (snapshot := self._open(name)):
            self._context.say(f"finishing the interrupted rollback to {snapshot.version.label}")
            self.restore(snapshot)

    def _save(self, name: str, version: Version) -> None:
        install, change, partial = self._install, self._changes.catch_up().change, self._folder / "partial"
        disk.remove_tree(partial)
        try:
            partial.mkdir(parents=True)
            for manifest in install.manifest_file.parent.glob("appmanifest_*.acf"):
                disk.copy(manifest, partial / "manifests" / manifest.name)
            for file in install.inventory() if name != _LAST else ():
                self._context.checkpoint()
                with suppress(FileNotFoundError):  # the server still runs, and may remove its own files
                    disk.copy(install.path / file, partial / "files" / file)
            about = {"id": version.id, "label": version.label, "change": change, "options": install.options.read()}
            write_atomically(partial / "about.json", json.dumps(about).encode())
            self.remove(name)
            partial.rename(self._folder / name)
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def _replace(self, file: Path, saved: Path | None, keep_as: Path | None) -> None:
        incoming = self._install.work / "incoming"
        if saved:
            incoming.unlink(missing_ok=True)
            disk.copy(saved, incoming)
        if keep_as and os.path.lexists(file):
            disk.move(file, keep_as)
        if saved:
            disk.move(incoming, file)
        else:
            disk.remove_empty_parents(file, self._install.path)

    def _report(self, kept: Path, left: list[str]) -> None:
        if any(kept.iterdir()):
            self._context.warn(f"the files that the rollback replaced are in {kept}; remove it when it is not needed")
        else:
            kept.rmdir()
        if left:
            named = join_names(sorted(left), 5)
            self._context.warn(f"the rollback left what the server or a person may have written: {named}")

    def _changed_files(self, snapshot: Snapshot) -> dict[str, Entry]:
        changed = self._changes.read().since(snapshot.change)
        return {name: entry for name, entry in changed.items() if not self._install.is_save(name)}

    def _open(self, name: str) -> Snapshot | None:
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            about = json.loads((self._folder / name / "about.json").read_bytes())
            version = Version(about["id"], about["label"])
            return Snapshot(self._folder / name, version, about["change"], about.get("options"))
        return None
