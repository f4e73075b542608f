"""A deployment manifest: building it from a step's files, and the few things that we read in it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from deployer.caching import cached_property
from deployer.contracts.context import Sources
from deployer.contracts.values import Version, digest
from deployer.documents import Document
from deployer.errors import Invalid, Problem
from deployer.targets.bosh import cli_yaml
from deployer.targets.bosh.ops_files import apply_ops
from deployer.targets.bosh.settings import BoshSettings
from deployer.targets.bosh.variables import interpolate, is_filled_from

_NEEDED = {"instance_groups": ("name",), "releases": ("name", "version"), "stemcells": ("version",)}
_LABELLED_RELEASES = 3


@dataclass(frozen=True)
class VersionData:
    """What the record keeps of a manifest's releases and stemcells, each as `name/version`."""

    release: list[str]
    stemcell: list[str]

    @classmethod
    def of(cls, version: Version) -> Self:
        return cls(version.data.get("release", []), version.data.get("stemcell", []))


@dataclass(frozen=True)
class Manifest:
    content: dict[str, Any]
    rewritten: bool = field(default=False, compare=False)  # the director wrote its text, not a client

    @cached_property
    def id(self) -> str:
        return digest(self.content)

    @cached_property
    def text(self) -> str:
        return cli_yaml.write(self.content)

    @property
    def name(self) -> str:
        return str(self.content["name"])

    def entries(self, key: str) -> list[dict[str, Any]]:
        """The instance groups, releases or stemcells. A variable for the director may stand in for any."""
        found = self.content.get(key)
        return [entry for entry in found if isinstance(entry, dict)] if isinstance(found, list) else []

    @cached_property
    def groups(self) -> dict[str, dict[str, Any]]:
        return {str(group.get("name")): group for group in self.entries("instance_groups")}

    def version(self) -> Version:
        releases = [f"{entry.get('name')}/{entry.get('version')}" for entry in self.entries("releases")]
        stemcells = [f"{stemcell_name(entry)}/{entry.get('version')}" for entry in self.entries("stemcells")]
        named = ", ".join(releases) if 0 < len(releases) <= _LABELLED_RELEASES else f"{len(releases)} releases"
        label = f"manifest {self.id[:8]} of {self.name} ({named})"
        return Version(self.id, label, asdict(VersionData(releases, stemcells)))

    def is_rewrite_of(self, original: "Manifest") -> bool:
        """The director fills the variables outside of properties, and adds each stemcell's `os`."""
        content = dict(self.content)
        ours, theirs = self.entries("stemcells"), original.entries("stemcells")
        if theirs and len(ours) == len(theirs):
            content["stemcells"] = [
                {key: value for key, value in entry.items() if key != "os" or key in before}
                for entry, before in zip(ours, theirs, strict=True)
            ]
        return is_filled_from(content, original.content)

    def jobs(self, group: str) -> list[dict[str, Any]]:
        found = self.groups.get(group, {}).get("jobs")
        return [job for job in found if isinstance(job, dict)] if isinstance(found, list) else []

    def releases_of(self, group: str) -> dict[str, str]:
        """The version of each release that a group's jobs come from."""
        names = {str(job.get("release")) for job in self.jobs(group)}
        return {str(r.get("name")): str(r.get("version")) for r in self.entries("releases") if r.get("name") in names}

    def changes_group(self, name: str, earlier: "Manifest") -> bool:
        """Whether going here from `earlier` changes what that group's instances run. Links are not followed."""
        return self._input_of(name) != earlier._input_of(name)

    def _input_of(self, name: str) -> object:
        group = {key: value for key, value in self.groups.get(name, {}).items() if key not in ("instances", "update")}
        shared = {key: value for key, value in self.content.items() if key not in (*_NEEDED, "update")}
        others = {release for other in self.groups for release in self.releases_of(other)} - self.releases_of(
            name
        ).keys()
        releases = [r for r in self.entries("releases") if str(r.get("name")) not in others or "addons" in shared]
        return group, shared, releases, self.entries("stemcells")


def stemcell_name(entry: Mapping[str, Any]) -> str:
    return str(entry.get("name") or entry.get("os"))


def read_variables(settings: BoshSettings, sources: Sources) -> dict[str, Any]:
    """The values in the step's `vars_files`."""
    values: dict[str, Any] = {}
    for name in settings.vars_files:
        if document := _read(sources, name):
            if not isinstance(document.value, dict):
                raise Invalid(document.problem((), "expected a mapping of `variable: value` lines"))
            values |= document.value
    return values


def build(settings: BoshSettings, sources: Sources, from_files: Mapping[str, Any]) -> Manifest:
    """Ops files first, then variables, as the CLI does it."""
    document = _read(sources, settings.manifest)
    if document is None:
        raise Invalid(Problem("is empty; expected a deployment manifest", str(sources.path(settings.manifest))))
    content = document.value
    for name in settings.ops_files:
        if ops := _read(sources, name):
            content = apply_ops(content, ops)
    content = interpolate(content, {**from_files, **settings.variables})
    if not isinstance(content, dict) or not isinstance(content.get("name"), str) or not content["name"]:
        raise Invalid(document.problem(("name",), "a deployment manifest is a mapping with a `name`, which is text"))
    if "((" in content["name"]:
        raise Invalid(document.problem(("name",), f"the name {content['name']} needs a value for its variable"))
    if problems := _problems(content, document):
        raise Invalid(*problems)
    manifest = Manifest(content)
    for entry in (*manifest.entries("releases"), *manifest.entries("stemcells")):
        entry["version"] = getattr(entry["version"], "typed", str(entry["version"]))
    return manifest


def _problems(content: dict[str, Any], document: Document) -> list[Problem]:
    problems = []
    for section, keys in _NEEDED.items():
        entries = content.get(section) or []
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            problems.append(document.problem((section,), f"`{section}` must be a list of mappings"))
            continue
        for at, entry in enumerate(entries):
            missing = [key for key in keys if not isinstance(entry.get(key), str | int | float)]
            if section == "stemcells" and not (entry.get("os") or entry.get("name")):
                missing.append("os")
            problems += [document.problem((section, at), f"an entry of `{section}` has no `{key}`") for key in missing]
            if entry.get("version") == "create":
                hint = "Run `bosh create-release --tarball` in an earlier step, and give that file as the `url`"
                problems.append(document.problem((section, at), "`version: create` needs the bosh CLI", hint))
    return problems


def _read(sources: Sources, name: str) -> Document | None:
    return cli_yaml.read(sources.read(name), str(sources.path(name)))
