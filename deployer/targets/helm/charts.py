"""From a step's chart and values to what Helm is given, with no cluster."""

import hashlib
import os
import re
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

from deployer import sops, stand_ins
from deployer.contracts.context import Context, Sources
from deployer.contracts.values import Rendered, digest
from deployer.documents import parse_yaml
from deployer.errors import Invalid, Problem, Refused
from deployer.kube.objects.model import Object
from deployer.kube.objects.scalars import kubectl_scalar
from deployer.quoting import to_json
from deployer.targets.helm import chart_files
from deployer.targets.helm.binary import Command, Helm
from deployer.targets.helm.fetching import Fetcher
from deployer.targets.helm.parts import Part, parts_of
from deployer.targets.helm.post_renderer import Annotations
from deployer.targets.helm.post_rendering import PostRendering
from deployer.targets.helm.settings import HelmSettings

R = TypeVar("R")
_DECRYPT = "Name the encrypted file under the step's `values`, and it is decrypted"
_ASKS_THE_CLUSTER = re.compile(rb"\blookup\b|\.Capabilities\b")


class Chart:
    """A chart that is fetched is fetched once, so that the diff and the deploy see the same."""

    def __init__(self, settings: HelmSettings, context: Context, release: str) -> None:
        self._settings = settings
        self._context = context
        self._release = release
        self._helm = Helm(settings.binary, context)
        self._fetcher = Fetcher(settings, context, self._helm)
        self._post_rendering = PostRendering(self._helm, settings.post_renderer, context.sources.base)
        self._cluster_bound: set[str] = set()  # the names of files that ask the cluster
        self.metadata: Object = {}  # its Chart.yaml
        self._post_rendered: list[str] = []
        self._values = merged_values(settings.values, context.sources)
        self.values = to_json(self._values)
        try:
            local = self._local()
            self.path = self._fetcher.with_dependencies(local) if local else self._fetcher.pull()
            files = self._fingerprints()
        except chart_files.UNREADABLE as error:
            why = "it is not a chart's archive" if context.sources.path(settings.chart).is_file() else error
            raise Invalid(f"the chart {settings.chart} cannot be read: {why}") from error
        self._has_crds = not settings.skip_crds and "crds" in map(chart_files.section_of, files)
        self.digest = digest([release, self.values, files])
        self.digest_tells_all = not settings.post_renderer  # the same digest means the same objects
        self.parts: list[Part] = []  # as rendered with no cluster
        self.crds: list[Part] = []  # in `crds/` of the chart, and of each subchart that is enabled

    def upgrade(self, *flags: str, annotations: Annotations | None = None, namespace: str = "") -> Command:
        arguments = ["upgrade", "--install", self._release, str(self.path), "--values=-", "--reset-values"]
        command = Command([*arguments, "--skip-crds", *flags], self.values)
        return self._post_rendering.added_to(command, annotations or {}, namespace)

    def ask_masked(self, command: Command, ask: Callable[[Command], R], texts: Callable[[R], list[str]]) -> R:
        """With secrets in the values Helm is asked again with stand-ins, to mask whatever the chart makes of them."""

        def objects(answer: R) -> list[Object]:
            return [part.manifest for text in texts(answer) for part in parts_of(text, lambda secret: None)]

        def work(values: Object) -> R:
            return ask(replace(command, stdin=to_json(values)))

        masker = self._context.reporter.masker
        return stand_ins.derive(masker, self._values, work, lambda answer: [texts(answer), objects(answer)])

    def parsed(self) -> object:
        """The values and the chart, without its documents, its comments and its layout."""
        contents = dict(chart_files.files_of(self.path))
        files = {name: chart_files.essence(name, content) for name, content in contents.items()}
        essential = {name: digest(essence) for name, essence in files.items() if essence is not None}
        texts = [self.values, *(contents[name].decode(errors="replace") for name in essential)]
        if self.parts and not self._settings.post_renderer and not any(map(chart_files.may_render_otherwise, texts)):
            return [self._release, self._values, sorted(digest(part.manifest) for part in (*self.crds, *self.parts))]
        return [self._release, self._values, essential, self._post_rendered]

    def render(self) -> Rendered:
        name = self._settings.chart
        try:
            files = {f"{name}/crds": self._render_crds()} if self._has_crds else {}
        except Refused as error:
            raise Invalid(f"the chart {name} does not render: {error.cause}") from error
        try:
            text = self._render_templates()
        except Refused as error:
            named = {Path(file).name for file in re.findall(r"(\S+?):\d+", error.cause.replace("(", " "))}
            if not (named & self._cluster_bound or "requires kubeVersion" in error.cause):
                raise Invalid(f"the chart {name} does not render: {error.cause}") from error
            return Rendered(files, self.digest, [f"the chart does not render without a cluster: {error.cause}"])
        self.parts = parts_of(text, self._context.hide)
        sops.refuse_ciphertext([part.manifest for part in self.parts], f"the chart {name}", _DECRYPT)
        return Rendered({**files, name: text}, self.digest)

    def _render_templates(self) -> str:
        command = self._post_rendering.added_to(self._template(self.path, "--skip-tests"), {})
        try:
            text = self.ask_masked(command, self._ask, lambda text: [text])
        except Refused as error:
            if "failed to invoke post-renderer" not in error.cause:
                raise
            plain = self._ask(self._template(self.path, "--skip-tests"))
            parts_of(plain, self._context.hide)  # its complaint may quote a Secret
            raise Refused(
                error.reason, self._post_rendering.complaint(plain, self._context.clock) or error.cause
            ) from error
        if self._settings.post_renderer:
            # Only its output tells whether a file that it reads has changed. Lines that are random do not count.
            again = set(self._ask(command).splitlines())
            self._post_rendered = [line for line in text.splitlines() if line in again]
            self.digest = digest([self.digest, self._post_rendered])
            self.digest_tells_all = True
        return text

    def _render_crds(self) -> str:
        """Helm knows which subcharts the values enable. With no templates, it needs no cluster to tell."""
        with tempfile.TemporaryDirectory(prefix="deployer-crds-") as folder:
            chart_files.copy_without_templates(self.path, Path(folder))
            text = self._ask(self._template(Path(folder), "--include-crds"))
        self.crds = parts_of(text, self._context.hide)
        return text

    def _template(self, path: Path, flag: str) -> Command:
        namespace = [f"--namespace={self._settings.namespace}"] if self._settings.namespace else []
        return Command(["template", self._release, str(path), "--values=-", flag, *namespace], self.values)

    def _ask(self, command: Command) -> str:
        try:
            return self._helm.ask(command)
        except Refused as error:
            if not (wanted := re.search(r"requires kubeVersion: \D*(\d+\.\d+(\.\d+)?)", error.cause)):
                raise
        return self._helm.ask(command.plus(f"--kube-version={wanted[1]}"))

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

    def _fingerprints(self) -> dict[str, str]:
        found = {}
        for name, content in chart_files.files_of(self.path):
            found[name] = hashlib.sha256(content).hexdigest()
            if chart_files.section_of(name) == "values.yaml" and b"ENC[" in content:
                sops.refuse_ciphertext(chart_files.mapping_in(content), f"the chart's {name}", _DECRYPT)
            if name == "Chart.yaml":
                self.metadata = chart_files.mapping_in(content)
            if _ASKS_THE_CLUSTER.search(content):
                self._cluster_bound.add(Path(name).name)
        return found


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
