"""The `symlink` target: each version is a folder in ROOT/releases, and ROOT/current points at the live one."""

import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path

from deployer import sdk


class SymlinkSettings(sdk.Settings):
    """Publishes a folder of static files."""

    source: sdk.Text
    """The folder to publish."""
    root: sdk.Text
    """The folder whose `current` the web server serves."""
    index: sdk.Text = "index.html"
    """A healthy version has this file."""


class SymlinkTarget(sdk.Target[SymlinkSettings], sdk.Prunes):
    settings_type = SymlinkSettings
    has_instances = False

    def __init__(self, settings: SymlinkSettings, context: sdk.Context) -> None:
        super().__init__(settings, context)
        self.source = context.sources.path(settings.source)
        self.root = context.sources.path(settings.root).absolute()
        self.current, self.releases = self.root / "current", self.root / "releases"
        self.wanted = ""

    def render(self) -> sdk.Rendered:
        if not self.source.is_dir():
            raise sdk.Invalid(f"{self.source} is not a folder")
        files = sorted(file for file in self.source.rglob("*") if file.is_file())
        listing = [f"{hashlib.sha256(f.read_bytes()).hexdigest()} {f.relative_to(self.source)}" for f in files]
        self.wanted = sdk.digest(listing)
        return sdk.Rendered({self.settings.source: "\n".join(listing)}, self.wanted)

    def locate(self) -> sdk.Location:
        return sdk.Location(f"symlink {self.root}", f"the site {self.root}", sdk.FolderStore(self.root / ".deployer"))

    def data_paths(self) -> Sequence[Path]:
        return [self.root]

    def live(self) -> sdk.Version | None:
        return _version(self.current.readlink().name) if self.current.is_symlink() else None

    def preflight(self) -> Sequence[sdk.Finding]:
        if self.current.exists() and self.current.resolve().parent != self.releases.resolve():
            return [sdk.Finding("other-layout", f"{self.current} is not a link into {self.releases}")]
        return []

    def diff(self) -> sdk.Diff:
        changed = self.live() != _version(self.wanted)
        return sdk.Diff(changed, [f"~ current -> {self.wanted}"] * changed)

    def apply(self) -> sdk.Version:
        self.context.journal.own([self.wanted])
        self.context.retry.write(self._copy)
        return self._point_at(_version(self.wanted))

    def observe(self, version: sdk.Version) -> sdk.Observation:
        if self.live() != version:
            return sdk.Observation(sdk.State.SUPERSEDED, f"someone else has moved {self.current}")
        if not (self.current / self.settings.index).is_file():
            return sdk.Observation(sdk.State.FAILED, f"{self.settings.index} is missing", "no-index")
        return sdk.Observation(sdk.State.HEALTHY, f"{version.label} is live")

    def diagnose(self, version: sdk.Version, suspects: Sequence[str]) -> Sequence[sdk.Evidence]:
        return [sdk.Evidence("its files", "\n".join(sorted(file.name for file in self.current.iterdir())))]

    def preflight_rollback(self, to: sdk.Version) -> Sequence[sdk.Finding]:
        return [] if (self.releases / to.id).is_dir() else [sdk.Finding("version-gone", f"{to.label} was pruned")]

    def roll_back(self, failed: sdk.Version | None, to: sdk.Version) -> sdk.Version:
        return self._point_at(to)

    def withdraw(self, version: sdk.Version | None) -> None:
        self.context.retry.write(lambda: self.current.unlink(missing_ok=True))

    def leftovers(self, live: sdk.Version | None, earlier: Sequence[sdk.Version]) -> Sequence[sdk.Leftover]:
        return [
            sdk.Leftover(
                name,
                _version(name).label,
                needed_by_live=name == (live.id if live else self.wanted),
                needed_by_earlier=_version(name) in earlier,
                gone=not (self.releases / name).exists(),
            )
            for name in sorted(self.context.journal.owned)
        ]

    def remove(self, leftover: sdk.Leftover) -> None:
        self.context.retry.write(lambda: self._discard(self.releases / leftover.id))

    # A folder gets and loses its name in one step, so that a killed run leaves no half of a version.

    def _copy(self) -> None:
        if not (self.releases / self.wanted).exists():
            self.releases.mkdir(exist_ok=True)
            shutil.copytree(self.source, self._scratch()).rename(self.releases / self.wanted)

    def _discard(self, folder: Path) -> None:
        shutil.rmtree(folder.rename(self._scratch()))

    def _scratch(self) -> Path:
        shutil.rmtree(self.root / ".scratch", ignore_errors=True)
        return self.root / ".scratch"

    def _point_at(self, version: sdk.Version) -> sdk.Version:
        def swap() -> None:
            link = self.root / ".next"
            link.unlink(missing_ok=True)
            link.symlink_to(f"releases/{version.id}")
            link.replace(self.current)

        self.context.retry.write(swap)
        return version


def _version(name: str) -> sdk.Version:
    return sdk.Version(name, f"version {name[:12]}")
