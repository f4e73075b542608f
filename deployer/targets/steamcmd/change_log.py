"""Which files are Steam's. SteamCMD does not say, so deployer compares the folder before and after it runs."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from deployer.errors import Refused
from deployer.targets.steamcmd.install import FileStat, Install, StateFile

# install: there since before a server could run. update: written while the server was stopped.
# unsure: a running server may have written it.
Origin = Literal["install", "update", "unsure"]


class Entry(NamedTuple):
    change: int  # the number of the last change that wrote or removed it
    stamp: FileStat | None  # as that change left it
    origin: Origin


@dataclass
class ChangeLog:
    change: int = 0
    known_since: int = 0  # what came before this change was followed by an update that deployer did not see
    whole: bool = False  # deployer saw every update, from the first install on
    build: str | None = None  # as the last change left the manifest
    files: dict[str, Entry] = field(default_factory=dict)

    def add(self, before: Mapping[str, FileStat], after: Mapping[str, FileStat], origin: Origin) -> None:
        self.change += 1
        self.whole |= origin == "install"
        for name in before.keys() | after.keys():
            servers_own = origin == "unsure" and self.whole and name in before and name not in self.files
            if before.get(name) != after.get(name) and not servers_own:
                own: Origin = "unsure" if origin == "install" and name in before else origin
                inherited = self.files[name].origin if self.untouched(name, before.get(name)) else own
                self.files[name] = Entry(self.change, after.get(name), inherited)

    def untouched(self, name: str, now: FileStat | None) -> bool:
        """Whether the file is still as the last change left it."""
        entry = self.files.get(name)
        return bool(entry and now and now.same_content(entry.stamp))

    def since(self, change: int) -> dict[str, Entry]:
        return {name: entry for name, entry in self.files.items() if entry.change > change}


def lost_programs(before: Mapping[str, FileStat], after: Mapping[str, FileStat]) -> list[str] | None:
    """The programs that an update removed or emptied. None if it wrote a program, which may replace them."""
    if any(stamp.program and stamp.size and stamp != before.get(name) for name, stamp in after.items()):
        return None
    kept = {name for name, stamp in after.items() if stamp.size}
    return sorted(name for name, stamp in before.items() if stamp.program and stamp.size and name not in kept)


class ChangeLogFile:
    def __init__(self, install: Install) -> None:
        self._install = install
        self._changes = StateFile(install.work / "ledger.json")
        self._before = StateFile(install.work / "before.json")

    def read(self) -> ChangeLog:
        """With whatever has changed since a run that was killed began its update."""
        try:
            fields = json.loads(self._changes.read() or "{}")
            files = {n: Entry(c, s and FileStat(*s), o) for n, (c, s, o) in fields.pop("files", {}).items()}
            changes = ChangeLog(**fields, files=files)
            if (before := self._pending()) is not None:
                changes.add(before, self._install.inventory(), "unsure")
                changes.build = self.installed()
        except (ValueError, TypeError, AttributeError) as error:
            cause = f"the notes in {self._install.work} are damaged. Remove its .json files and its snapshots"
            raise Refused("damaged-record", cause) from error
        return changes

    def write(self, changes: ChangeLog) -> None:
        self._changes.write(json.dumps(vars(changes)))
        self._before.clear()

    def catch_up(self) -> ChangeLog:
        """Store what a killed run left open, and notice an update by someone else."""
        changes = self.read()
        if (before := self._pending()) is not None:
            self._note_lost_programs(before, self._install.inventory())
        if changes.build != self.installed():
            changes.change += 1
            changes.known_since, changes.build, changes.whole = changes.change, self.installed(), False
        self.write(changes)
        return changes

    def installed(self) -> str | None:
        manifest = self._install.manifest()
        return manifest.build.id if manifest else None

    @contextmanager
    def watching(self, server_stopped: bool) -> Iterator[None]:
        """Around a run of SteamCMD."""
        install = self._install
        changes, before = self.catch_up(), install.inventory()
        self._before.write(json.dumps(before))
        no_server_yet = not any(stamp.program for stamp in before.values()) and self._never_installed(changes)
        yield
        after = install.inventory()
        changes.add(before, after, "install" if no_server_yet else "update" if server_stopped else "unsure")
        changes.build = self.installed()
        self._note_lost_programs(before, after)
        self.write(changes)

    @staticmethod
    def _never_installed(changes: ChangeLog) -> bool:
        """A first download that failed leaves a manifest, but no file."""
        return not changes.files and not changes.known_since

    def forget(self) -> None:
        self._before.clear()
        self._changes.clear()

    def _pending(self) -> dict[str, FileStat] | None:
        text = self._before.read()
        return None if text is None else {name: FileStat(*stamp) for name, stamp in json.loads(text).items()}

    def _note_lost_programs(self, before: Mapping[str, FileStat], after: Mapping[str, FileStat]) -> None:
        lost = lost_programs(before, after)
        if lost is None:
            self._install.lost_programs.clear()
        elif lost:
            self._install.lost_programs.write("\n".join(lost))
