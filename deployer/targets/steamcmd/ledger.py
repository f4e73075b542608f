"""Which files are Steam's. SteamCMD does not say, so deployer compares the folder before and after it runs."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from deployer.errors import Refused
from deployer.targets.steamcmd.install import Install, Note, Stamp

# install: there since before a server could run. update: written while the server was stopped.
# unsure: a running server may have written it.
Origin = Literal["install", "update", "unsure"]


class Entry(NamedTuple):
    change: int  # the number of the last change that wrote or removed it
    stamp: Stamp | None  # as that change left it
    origin: Origin


@dataclass
class Ledger:
    change: int = 0
    known_since: int = 0  # what came before this change was followed by an update that deployer did not see
    whole: bool = False  # deployer saw every update, from the first install on
    build: str | None = None  # as the last change left the manifest
    files: dict[str, Entry] = field(default_factory=dict)

    def add(self, before: Mapping[str, Stamp], after: Mapping[str, Stamp], origin: Origin) -> None:
        self.change += 1
        self.whole |= origin == "install"
        for name in before.keys() | after.keys():
            servers_own = origin == "unsure" and self.whole and name in before and name not in self.files
            if before.get(name) != after.get(name) and not servers_own:
                own: Origin = "unsure" if origin == "install" and name in before else origin
                inherited = self.files[name].origin if self.untouched(name, before.get(name)) else own
                self.files[name] = Entry(self.change, after.get(name), inherited)

    def untouched(self, name: str, now: Stamp | None) -> bool:
        """Whether the file is still as the last change left it."""
        entry = self.files.get(name)
        return bool(entry and now and now.same_content(entry.stamp))

    def since(self, change: int) -> dict[str, Entry]:
        return {name: entry for name, entry in self.files.items() if entry.change > change}


def lost_programs(before: Mapping[str, Stamp], after: Mapping[str, Stamp]) -> list[str] | None:
    """The programs that an update removed or emptied. None if it wrote a program, which may replace them."""
    if any(stamp.program and stamp.size and stamp != before.get(name) for name, stamp in after.items()):
        return None
    kept = {name for name, stamp in after.items() if stamp.size}
    return sorted(name for name, stamp in before.items() if stamp.program and stamp.size and name not in kept)


class LedgerFile:
    def __init__(self, install: Install) -> None:
        self._install = install
        self._ledger = Note(install.work / "ledger.json")
        self._before = Note(install.work / "before.json")

    def read(self) -> Ledger:
        """With whatever has changed since a run that was killed began its update."""
        try:
            fields = json.loads(self._ledger.read() or "{}")
            files = {n: Entry(c, s and Stamp(*s), o) for n, (c, s, o) in fields.pop("files", {}).items()}
            ledger = Ledger(**fields, files=files)
            if (before := self._pending()) is not None:
                ledger.add(before, self._install.inventory(), "unsure")
                ledger.build = self.installed()
        except (ValueError, TypeError, AttributeError) as error:
            cause = f"the notes in {self._install.work} are damaged. Remove its .json files and its snapshots"
            raise Refused("damaged-record", cause) from error
        return ledger

    def write(self, ledger: Ledger) -> None:
        self._ledger.write(json.dumps(vars(ledger)))
        self._before.clear()

    def catch_up(self) -> Ledger:
        """Store what a killed run left open, and notice an update by someone else."""
        ledger = self.read()
        if (before := self._pending()) is not None:
            self._note_lost_programs(before, self._install.inventory())
        if ledger.build != self.installed():
            ledger.change += 1
            ledger.known_since, ledger.build, ledger.whole = ledger.change, self.installed(), False
        self.write(ledger)
        return ledger

    def installed(self) -> str | None:
        manifest = self._install.manifest()
        return manifest.build.id if manifest else None

    @contextmanager
    def watching(self, server_stopped: bool) -> Iterator[None]:
        """Around a run of SteamCMD."""
        install = self._install
        ledger, before = self.catch_up(), install.inventory()
        self._before.write(json.dumps(before))
        no_server_yet = not any(stamp.program for stamp in before.values()) and self._never_installed(ledger)
        yield
        after = install.inventory()
        ledger.add(before, after, "install" if no_server_yet else "update" if server_stopped else "unsure")
        ledger.build = self.installed()
        self._note_lost_programs(before, after)
        self.write(ledger)

    @staticmethod
    def _never_installed(ledger: Ledger) -> bool:
        """A first download that failed leaves a manifest, but no file."""
        return not ledger.files and not ledger.known_since

    def forget(self) -> None:
        self._before.clear()
        self._ledger.clear()

    def _pending(self) -> dict[str, Stamp] | None:
        text = self._before.read()
        return None if text is None else {name: Stamp(*stamp) for name, stamp in json.loads(text).items()}

    def _note_lost_programs(self, before: Mapping[str, Stamp], after: Mapping[str, Stamp]) -> None:
        lost = lost_programs(before, after)
        if lost is None:
            self._install.lost_programs.clear()
        elif lost:
            self._install.lost_programs.write("\n".join(lost))
