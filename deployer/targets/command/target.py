"""The `command` target."""

import hashlib
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from deployer.contracts.protocols import Destroys, Target
from deployer.contracts.store import FolderStore, Location, state_directory
from deployer.contracts.values import Diff, Finding, Observation, Recorded, Rendered, State, Version, digest
from deployer.errors import Invalid
from deployer.fields import as_text
from deployer.quoting import to_json
from deployer.targets.command.runner import Runner
from deployer.targets.command.settings import CommandSettings

_UNKNOWN = Version("before", "what ran before the first release")


class CommandTarget(Target[CommandSettings], Destroys):
    settings_type = CommandSettings
    has_instances = False
    observable = False
    repairs_itself = True
    keyed_by_step = True
    default_when = "always"

    @property
    def runs_to_completion(self) -> bool:
        return True

    @property
    def can_undo(self) -> bool:
        return self.settings.rollback is not None

    def render(self) -> Rendered:
        settings = self.settings
        inputs = digest([settings.run, settings.env, settings.cwd, self._inputs()])
        return Rendered({"run": shlex.join(settings.run)}, inputs)

    def locate(self) -> Location:
        plan, step = self.context.plan, self.context.step
        return Location(f"command {plan!r} {self.context.stored_as!r}", f"the command step `{step}` of {plan}", None)

    def records(self) -> Sequence[Recorded]:
        """Those in the state directory. The engine knows the ones that are kept in a platform."""
        stores = (FolderStore(file.parent) for file in state_directory().glob("*/record"))
        return [Recorded(store.folder.name, None, stored.text) for store in stores if (stored := store.read("record"))]

    def live(self) -> Version:
        return self.context.journal.last_good or _UNKNOWN

    def restore_point(self, live: Version) -> Version:
        """A step that is new to its plan goes back to the plan's last release, which it had no part in."""
        if live is not _UNKNOWN or not (previous := self.context.previous_release()):
            return live
        number, variables = previous
        return Version(live.id, f"what ran in release {number}", {"variables": dict(variables), "release": number})

    def preflight(self) -> Sequence[Finding]:
        # Only warnings: an earlier step may yet make the folder or the program.
        cwd = self.context.sources.path(self.settings.cwd)
        programs = [argv[0] for argv in (self.settings.run, self.settings.rollback) if argv]
        return [
            Finding("cannot-start", f"{program} is not an executable program yet", warning=True)
            for program in programs
            if not shutil.which(cwd / program if "/" in program else program, path=self.settings.env.get("PATH"))
        ]

    def diff(self) -> Diff:
        return Diff(True, [f"+ run {shlex.join(self.settings.run)}"])

    def apply(self) -> Version:
        journal, mask = self.context.journal, self.context.reporter.masker
        if journal.noted:
            self.context.say("the command had already completed when that run ended")
            return journal.noted
        self._run(self.settings.run, {})
        label = f"release {journal.release} of `{mask.text(shlex.join(self.settings.run))[:200]}`"
        variables = mask.value(dict(self.context.sources.variables))
        return Version(journal.attempt, label, {"variables": variables, "release": journal.release})

    def observe(self, version: Version) -> Observation:
        return Observation(State.HEALTHY, "only checks can tell more than the exit code")

    def diff_rollback(self, to: Version) -> Sequence[str]:
        return [f"+ run {shlex.join(self.settings.rollback or ())}"]

    @property
    def names_rollback_goal(self) -> bool:
        return any("DEPLOYER_PREVIOUS_" in word for word in self.settings.rollback or ())

    def rollback_key(self, digest: str) -> object:
        settings = self.settings
        return settings.rollback, settings.env, settings.cwd, None if self.names_rollback_goal else digest

    def roll_back(self, failed: Version | None, to: Version) -> Version:
        assert self.settings.rollback
        earlier = to.data.get("variables", {}) | ({"RELEASE": to.data["release"]} if "release" in to.data else {})
        self._run(self.settings.rollback, {f"DEPLOYER_PREVIOUS_{k}": _text(v) for k, v in earlier.items()})
        return to

    def withdraw(self, version: Version | None) -> None:
        """Its processes have ended with it, and only a `rollback` command could undo more."""

    def irreversible(self, version: Version | None) -> Sequence[str]:
        return [] if self.can_undo else [f"`{shlex.join(self.settings.run)}` has no rollback command"]

    def doomed(self) -> Sequence[str]:
        return [f"whatever `{shlex.join(self.settings.destroy)}` removes"] if self.settings.destroy else []

    def destroy(self) -> None:
        if self.settings.destroy:
            self._run(self.settings.destroy, {})

    def _run(self, argv: Sequence[str], env: Mapping[str, str]) -> None:
        sources = self.context.sources
        sources.require_known(repr([argv, self.settings.env]))
        own = {"DEPLOYER_RELEASE": str(self.context.journal.release), **env, **self.settings.env}
        Runner(self.settings, self.context, sources.path(self.settings.cwd), own).run(argv)

    def _inputs(self) -> list[str]:
        digests, problems = [], []
        for name in self.settings.inputs:
            try:
                digests.append(_content_digest(self.context.sources.path(name)))
            except OSError as error:
                trouble = (
                    "does not exist" if isinstance(error, FileNotFoundError) else f"cannot be read: {error.strerror}"
                )
                problems.append(f"the input {name} {trouble}")
        if problems:
            raise Invalid(*problems)
        return digests


def _content_digest(path: Path) -> str:
    if path.is_dir():
        inside = [entry for entry in sorted(path.iterdir()) if entry.name != ".git"]
        return digest({entry.name: _entry_digest(entry) for entry in inside})
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _entry_digest(entry: Path) -> str:
    """A link to a folder is not followed, since it may lead in a circle, and a pipe is not read."""
    if entry.is_file() or (entry.is_dir() and not entry.is_symlink()):
        return _content_digest(entry)
    return str(entry.readlink()) if entry.is_symlink() else ""


def _text(value: object) -> str:
    return to_json(value) if isinstance(value, dict | list) else str(as_text(value))
