"""Releases and stemcells: which ones a manifest means, which are missing, and which may go."""

import copy
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from deployer.contracts.values import Leftover, Version
from deployer.targets.bosh.manifest import Manifest, VersionData, stemcell_name


@dataclass(frozen=True)
class Artifact:
    """One version of a release or stemcell on the director."""

    kind: str
    name: str
    version: str
    os: str = ""
    used_by: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        return f"{self.kind} {self.name}/{self.version}"

    def is_called(self, kind: str, name: str) -> bool:
        return kind == self.kind and name in (self.name, self.os)

    def is_in(self, version: Version) -> bool:
        data = VersionData.of(version)
        named = data.release if self.kind == "release" else data.stemcell
        return any(f"{name}/{self.version}" in named for name in (self.name, self.os))


@dataclass(frozen=True)
class Requirement:
    """A manifest's entry for a release or stemcell."""

    kind: str
    name: str
    entry: dict[str, Any]

    @property
    def version(self) -> str:
        return str(self.entry.get("version"))

    @property
    def label(self) -> str:
        return f"{self.kind} {self.name}/{self.version}"

    @property
    def url(self) -> str | None:
        """Where the director can fetch it."""
        url = str(self.entry.get("url"))
        return url if url.startswith(("http://", "https://")) and "((" not in url else None

    @property
    def file(self) -> str | None:
        """Its tarball on this machine, given as a `file://` URL or as a path."""
        path = str(self.entry.get("url") or "").removeprefix("file://")
        return path if path and not re.search(r"://|^git@|\(\(", path) else None

    @property
    def compiled_for(self) -> str | None:
        """The stemcell that a compiled release names, as `os/version`."""
        exported = self.entry.get("exported_from")
        stemcell = self.entry.get("stemcell") or (exported[0] if isinstance(exported, list) and exported else None)
        if not isinstance(stemcell, dict):
            return None
        return f"{stemcell.get('os')}/{getattr(stemcell.get('version'), 'typed', stemcell.get('version'))}"

    @property
    def is_latest(self) -> bool:
        return self.version == "latest" or self.version.endswith(".latest")

    def met_by(self, uploaded: Sequence[Artifact]) -> list[Artifact]:
        """Oldest first."""
        named = [item for item in uploaded if item.is_called(self.kind, self.name)]
        if self.is_latest:
            prefix = re.escape(self.version.removesuffix("latest").rstrip("."))
            return [item for item in named if not prefix or re.match(rf"{prefix}([-.+]|$)", item.version)]
        return [item for item in named if item.version == self.version]


def list_uploaded(releases: Sequence[Any], stemcells: Sequence[Any], deployments: Sequence[Any]) -> list[Artifact]:
    """From the director's three lists. The versions of one name are in ascending order."""
    users: dict[tuple[str, str], list[str]] = {}
    for deployment in deployments:
        for used in deployment.get("releases") or ():
            users.setdefault((used["name"], str(used["version"])), []).append(deployment["name"])
    uploaded = []
    for release in releases:
        for listed in release["release_versions"]:
            key = (release["name"], str(listed["version"]))
            unseen = ["another team's deployment"] if listed.get("currently_deployed") else []
            uploaded.append(Artifact("release", *key, used_by=tuple(users.get(key) or unseen)))
    for listed in sorted(stemcells, key=lambda item: [int(n) for n in re.findall("[0-9]+", str(item["version"]))]):
        used_by = tuple(deployment["name"] for deployment in listed.get("deployments") or ())
        name, version = listed["name"], str(listed["version"])
        uploaded.append(Artifact("stemcell", name, version, listed.get("operating_system") or "", used_by))
    return uploaded


def requirements(manifest: Manifest) -> Iterator[Requirement]:
    yield from (Requirement("stemcell", stemcell_name(entry), entry) for entry in manifest.entries("stemcells"))
    yield from (Requirement("release", str(entry.get("name")), entry) for entry in manifest.entries("releases"))


def missing(manifest: Manifest, uploaded: Sequence[Artifact]) -> list[Requirement]:
    return [
        requirement
        for requirement in requirements(manifest)
        if "((" not in requirement.label and not requirement.met_by(uploaded)
    ]


def pinned(manifest: Manifest, uploaded: Sequence[Artifact], deployed: bool = False) -> Manifest:
    """With `latest` replaced by a version, or a rollback to this manifest would bring the newest one again.

    For a `deployed` manifest it is the version in use: the lowest, since failed deploys add higher ones.
    """
    exact = replace(manifest, content=copy.deepcopy(manifest.content))
    for requirement in requirements(exact):
        found = [item for item in requirement.met_by(uploaded) if not deployed or manifest.name in item.used_by]
        requirement.entry["version"] = found[0 if deployed else -1].version if found else requirement.version
    return exact


@dataclass(frozen=True)
class Usage:
    """What uses, or may soon use, the uploaded releases and stemcells."""

    deployment: str
    live: Version
    earlier: Sequence[Version]
    runtime_releases: Sequence[Mapping[str, Any]] = ()
    owned_by_others: Collection[str] = ()
    hold: str | None = None  # a reason to delete nothing now
    preview: bool = False  # `live` is not deployed yet


def leftovers(owned: Collection[str], uploaded: Sequence[Artifact], usage: Usage) -> list[Leftover]:
    found = []
    for key in sorted(owned):
        copies = [item for item in uploaded if item.id == key]  # a stemcell is listed once for each CPI
        live = any(item.is_in(usage.live) for item in copies)
        earlier = any(item.is_in(version) for item in copies for version in usage.earlier)
        # Of several plans that deployed a version, the last one to need it deletes it.
        gone = not copies or (key in usage.owned_by_others and not live and not earlier)
        because = next(filter(None, (_reason_to_keep(item, uploaded, usage) for item in copies)), None)
        found.append(
            Leftover(key, key, needed_by_live=live, needed_by_earlier=earlier, kept_because=because, gone=gone)
        )
    return found


def _reason_to_keep(item: Artifact, uploaded: Sequence[Artifact], usage: Usage) -> str | None:
    if users := [name for name in item.used_by if not (usage.preview and name == usage.deployment)]:
        return f"it is in use by {', '.join(users)}"
    for entry in usage.runtime_releases:
        version = str(entry.get("version"))
        # An unquoted 1.10 has been read as a number.
        same = item.version.rstrip("0") == version.rstrip("0") if isinstance(entry.get("version"), float) else False
        named = same or version == item.version or "((" in version or version.endswith("latest")
        if named and item.is_called("release", str(entry.get("name"))):
            return "a runtime config names it"
    family = [other for other in uploaded if other.is_called(item.kind, item.name)]
    live = [at for at, other in enumerate(family) if other.is_in(usage.live)]
    if live and family.index(item) > live[-1]:
        return "it is newer than the live one, so another pipeline may be about to deploy it"
    return usage.hold
