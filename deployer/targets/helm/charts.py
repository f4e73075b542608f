"""From a step's chart and values to what Helm is given, with no cluster."""

import hashlib
import os
import re
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

from deployer.contracts.context import Context, Sources
from deployer.contracts.values import Rendered, digest
from deployer.documents import MAX_FILE_BYTES, parse_yaml
from deployer.errors import Invalid, Problem, Refused, Unreachable
from deployer.kube.objects.model import Object
from deployer.kube.objects.scalars import kubectl_scalar
from deployer.quoting import to_json
from deployer.targets.helm.binary import Helm
from deployer.targets.helm.parts import Part, parts_of
from deployer.targets.helm.settings import HelmSettings

_ASKS_THE_CLUSTER = re.compile(rb"\blookup\b|\.Capabilities\b")


class Chart:
    """A chart that is fetched is fetched once, so that the diff and the deploy see the same."""

    def __init__(self, settings: HelmSettings, context: Context, release: str) -> None:
        self._settings = settings
        self._context = context
        self._release = release
        self._helm = Helm(settings.binary, context)
        self.values = to_json(merged_values(settings.values, context.sources))
        self.path = self._local() or self._fetch()
        self._cluster_bound: set[str] = set()  # the names of files that ask the cluster
        files = self._fingerprints()
        self.digest = digest([release, self.values, files])
        self.brings_definitions = any("crds" in Path(name).parts[:-1] for name in files)
        self.parts: list[Part] = []  # as rendered with no cluster

    @property
    def arguments(self) -> list[str]:
        return [self._release, str(self.path), "--values=-"]

    def render(self) -> Rendered:
        namespace = [f"--namespace={self._settings.namespace}"] * bool(self._settings.namespace)
        try:
            text = self._template(["template", *self.arguments, *namespace, "--skip-tests"])
        except Refused as error:
            named = {Path(name).name for name in re.findall(r"(\S+?):\d+", error.cause.replace("(", " "))}
            if not (named & self._cluster_bound or "requires kubeVersion" in error.cause):
                raise Invalid(f"the chart {self._settings.chart} does not render: {error.cause}") from error
            return Rendered({}, self.digest, [f"the chart does not render without a cluster: {error.cause}"])
        self.parts = parts_of(text, self._context.hide)
        return Rendered({self._settings.chart: text}, self.digest)

    def _template(self, arguments: list[str]) -> str:
        try:
            return self._helm.ask(arguments, self.values)
        except Refused as error:
            if not (wanted := re.search(r"requires kubeVersion: \D*(\d+\.\d+(\.\d+)?)", error.cause)):
                raise
        return self._helm.ask([*arguments, f"--kube-version={wanted[1]}"], self.values)

    def _local(self) -> Path | None:
        name, path = self._settings.chart, self._context.sources.path(self._settings.chart)
        if self._settings.repository or "://" in name:
            return None
        if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises on an overlong name
            if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) and not name.endswith(".tgz"):
                return None
            raise Invalid(Problem(f"the chart {name} does not exist", hint="Paths are relative to the plan"))
        if path.is_dir() and not (path / "Chart.yaml").exists():
            raise Invalid(f"{name} is not a chart: it has no Chart.yaml")
        if self._settings.version:
            raise Invalid(f"`version` is for a chart that is fetched, and {name} is local")
        return path

    def _fetch(self) -> Path:
        settings, sources = self._settings, self._context.sources
        sources.require_known(f"{settings.repository} {settings.version}")
        self._folder = tempfile.TemporaryDirectory(prefix="deployer-chart-")
        name, repository = settings.chart, settings.repository
        if repository and repository.startswith("oci://"):
            name, repository = f"{repository.rstrip('/')}/{name}", None
        authority = settings.ca_file and sources.path(settings.ca_file)
        options = {"destination": self._folder.name, "repo": repository, "version": settings.version}
        flags = [f"--{key}={value}" for key, value in {**options, "ca-file": authority}.items() if value]
        try:
            self._helm.ask(["pull", *flags, *["--plain-http"] * settings.plain_http, "--", name])
        except Unreachable:
            raise
        except Refused as error:
            local = "" if repository or "://" in name else "is not a path here, and "
            raise Invalid(f"the chart {name} {local}cannot be fetched: {error.cause}") from error
        return next(Path(self._folder.name).iterdir())

    def _fingerprints(self) -> dict[str, str]:
        found = {}
        try:
            for name, content in _files(self.path):
                found[name] = hashlib.sha256(content).hexdigest()
                if _ASKS_THE_CLUSTER.search(content):
                    self._cluster_bound.add(Path(name).name)
        except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
            why = "it is not a chart's archive" if self.path.is_file() else error
            raise Invalid(f"the chart {self._settings.chart} cannot be read: {why}") from error
        return found


def _files(path: Path) -> Iterator[tuple[str, bytes]]:
    """By content, since an archive that is packed again has other dates."""
    if path.is_dir():
        for folder, folders, names in os.walk(path, followlinks=True):
            folders[:] = [name for name in folders if name != ".git"]
            for file in filter(Path.is_file, (Path(folder, name) for name in names)):
                with file.open("rb") as stream:
                    content = stream.read(MAX_FILE_BYTES)
                yield from _unpacked(str(file.relative_to(path)), file, content)
    else:
        with tarfile.open(path, "r:gz") as archive:
            for member in archive:
                if member.isfile() and (packed := archive.extractfile(member)):
                    yield member.name.partition("/")[2], packed.read(MAX_FILE_BYTES)


def _unpacked(name: str, file: Path, content: bytes) -> Iterator[tuple[str, bytes]]:
    if file.suffix == ".tgz" and file.parent.name == "charts":
        yield from ((f"{name}/{inner}", packed) for inner, packed in _files(file))
    else:
        yield name, content


def merged_values(layers: list[Any], sources: Sources) -> Object:
    mappings = []
    for layer in layers:
        if isinstance(layer, dict):
            mappings.append(layer)
            continue
        for document in parse_yaml(sources.read(layer), layer, kubectl_scalar, with_lines=False):
            if not isinstance(document.value, dict):
                raise Invalid(document.problem((), "expected a mapping of values"))
            mappings.append(document.value)
    return reduce(_merge, mappings, {})


def _merge(under: Object, over: Object) -> Object:
    """As Helm does it. A null stays, since it removes the chart's own default."""
    both = {key for key in over if isinstance(over[key], dict) and isinstance(under.get(key), dict)}
    return {**under, **over, **{key: _merge(under[key], over[key]) for key in both}}


def recognise(path: Path) -> Object | None:
    folder = path.parent if path.name == "Chart.yaml" else path
    with suppress(OSError, EOFError, tarfile.TarError, zlib.error):
        if (folder / "Chart.yaml").is_file():
            return {"chart": folder}
        if path.suffix == ".tgz" and path.is_file() and any(name == "Chart.yaml" for name, _ in _files(path)):
            return {"chart": path}
    return None
