"""Whether a change to one instance group reaches another through a link."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import reduce
from typing import Any

from deployer.targets.bosh.director import Rejected
from deployer.targets.bosh.manifest import Manifest

Release = Callable[[str, str], Mapping[str, Any]]  # the jobs of an uploaded release, by its name and version


def changed_for(group: str, new: Manifest, old: Manifest, release: Release) -> bool:
    """Links are matched by type, so two providers of one type both count."""
    specs = {(name, job.get("name")): spec for name, job, spec in _jobs(old, release)}
    consumed = {link["type"] for (name, _), spec in specs.items() if name == group for link in _links(spec, "consumes")}

    def provided(manifest: Manifest) -> list[Any]:
        return [
            [
                name,
                *(manifest.groups[name].get(key) for key in ("instances", "azs", "networks")),
                *(_property(job, path) for path in link.get("properties") or ()),
            ]
            for name in sorted(manifest.groups)
            for job in manifest.jobs(name)
            for link in _links(specs.get((name, job.get("name")), {}), "provides")
            if link["type"] in consumed
        ]

    return provided(new) != provided(old)


def _jobs(manifest: Manifest, release: Release) -> Iterator[tuple[str, Mapping[str, Any], Mapping[str, Any]]]:
    """Each group's jobs, with their specs."""
    for group in manifest.groups:
        versions = manifest.releases_of(group)
        for job in manifest.jobs(group):
            with suppress(Rejected):  # the release may have been deleted since
                specs = release(str(job.get("release")), versions.get(str(job.get("release")), "unknown"))["jobs"]
                yield from ((group, job, spec) for spec in specs if spec["name"] == job.get("name"))


def _links(spec: Mapping[str, Any], direction: str) -> list[Mapping[str, Any]]:
    return list(spec.get(direction) or ())


def _property(job: Mapping[str, Any], path: str) -> Any:
    keys = path.split(".")
    return reduce(lambda node, key: node.get(key) if isinstance(node, dict) else node, keys, job.get("properties"))
