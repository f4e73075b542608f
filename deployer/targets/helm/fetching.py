"""Getting a chart, or the dependencies that it lacks, into a temporary folder."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from deployer.caching import cached_property
from deployer.contracts.context import Context
from deployer.errors import Invalid, Problem, Refused, Unreachable
from deployer.kube.objects.model import Object, entries
from deployer.targets.helm.binary import Command, Helm
from deployer.targets.helm.chart_files import files_of, mapping_in
from deployer.targets.helm.settings import HelmSettings

_LOCKS = {"Chart.yaml": "Chart.lock", "requirements.yaml": "requirements.lock"}
_UNAUTHORIZED = re.compile(r"\b40[13]\b|unauthorized|credential not found|denied", re.IGNORECASE)
# Helm asks a credential helper, so a password needs neither a file nor an argument.
_HELPER = '#!/bin/sh\nread -r host\nprintenv "DEPLOYER_LOGIN_$(printf %s "$host" | od -An -v -tx1 | tr -d " \\n")"\n'


class Fetcher:
    """What it fetches lasts as long as it does."""

    def __init__(self, settings: HelmSettings, context: Context, helm: Helm) -> None:
        self._settings = settings
        self._context = context
        self._helm = helm

    def pull(self) -> Path:
        settings = self._settings
        self._context.sources.require_known(f"{settings.repository} {settings.version}")
        name, repository = settings.chart, settings.repository
        if repository and repository.startswith("oci://"):
            name, repository = f"{repository.rstrip('/')}/{name}", None
        (folder := self._folder / "pulled").mkdir()
        options = {"destination": folder, "repo": repository, "version": settings.version}
        flags = [f"--{key}={value}" for key, value in options.items() if value]
        local = "" if repository or "://" in name else "is not a path here, and "
        self._ask(["pull", *flags], name, f"the chart {name} {local}cannot be fetched")
        return next(folder.iterdir())

    def with_dependencies(self, chart: Path) -> Path:
        """The chart itself if it has them all, or else a copy that has."""
        return self._build(chart.resolve(), ()) if chart.is_dir() and _lacks_dependencies(chart) else chart

    def _build(self, chart: Path, users: Sequence[Path]) -> Path:
        """Copies lie to each other as the originals do, so that `file://../common` still leads there."""
        if chart in users:
            raise Invalid(f"the chart {self._settings.chart} has dependencies that depend on each other: {chart}")
        copy = self._folder / "built" / chart.relative_to(chart.anchor)
        ignore = shutil.ignore_patterns(".git")
        shutil.copytree(chart, copy, ignore=ignore, ignore_dangling_symlinks=True, dirs_exist_ok=True)
        if _lacks_dependencies(chart):
            for dependency in _dependencies(chart):
                address = str(dependency.get("repository"))
                source = Path(os.path.normpath(chart / address.removeprefix("file://")))
                if address.startswith("file://") and (source / "Chart.yaml").is_file():
                    self._build(source, [*users, chart])
            self._download(chart, copy)
        return copy

    def _download(self, chart: Path, copy: Path) -> None:
        listing = _listing(chart).name
        lock, failure = _LOCKS[listing], f"the dependencies of the chart {self._settings.chart} cannot be built"
        try:
            self._ask(["dependency", "build"], str(copy), failure)
        except Invalid as error:
            if "no repository definition" not in error.cause or not (chart / lock).is_file():
                raise
            # `build` wants a `helm repo add` for each address. `update` does not, and is given the locked versions.
            (copy / listing).write_text(json.dumps({**_read(chart / listing), **_locked(chart / lock)}))
            self._ask(["dependency", "update"], str(copy), failure)
        for name in (listing, lock):  # a new lock has today's date, which would make every run a change
            (copy / name).unlink(missing_ok=True)
            if (chart / name).is_file():
                shutil.copyfile(chart / name, copy / name)

    def _ask(self, arguments: list[str], subject: str, failure: str) -> None:
        settings = self._settings
        if settings.ca_file:
            arguments = [*arguments, f"--ca-file={self._context.sources.path(settings.ca_file)}"]
        if settings.plain_http:
            arguments = [*arguments, "--plain-http"]
        try:
            self._helm.ask(Command([*arguments, "--", subject], env=self._logins))
        except Unreachable:
            raise
        except Refused as error:
            advice = "Check the step's `logins`, or log in with `helm registry login` or `helm repo add`"
            hint = advice if _UNAUTHORIZED.search(error.cause) else None
            raise Invalid(Problem(f"{failure}: {error.cause}", hint=hint)) from error

    @cached_property
    def _logins(self) -> dict[str, str]:
        """The environment in which Helm finds them."""
        if not (logins := self._settings.logins):
            return {}
        (folder := self._folder / "logins").mkdir()
        (helper := folder / "docker-credential-deployer").write_text(_HELPER)
        helper.chmod(0o700)
        (config := folder / "config.json").write_text(json.dumps({"credHelpers": dict.fromkeys(logins, "deployer")}))
        env = {"HELM_REGISTRY_CONFIG": str(config), "PATH": f"{folder}{os.pathsep}{os.environ.get('PATH', '')}"}
        for host, login in logins.items():
            self._context.sources.require_known(f"{host} {login.username} {login.password}")
            self._context.hide(login.password)
            answer = json.dumps({"Username": login.username, "Secret": login.password})
            env[f"DEPLOYER_LOGIN_{host.encode().hex()}"] = answer
        return env

    @cached_property
    def _folder(self) -> Path:
        self._temporary = tempfile.TemporaryDirectory(prefix="deployer-chart-")
        return Path(self._temporary.name)


def _read(file: Path) -> Object:
    return mapping_in(file.read_bytes())


def _listing(chart: Path) -> Path:
    """Charts for Helm 2 list their dependencies in a file of their own."""
    return chart / ("requirements.yaml" if (chart / "requirements.yaml").is_file() else "Chart.yaml")


def _dependencies(chart: Path) -> list[Object]:
    return entries(_read(_listing(chart)), "dependencies")


def _locked(lock: Path) -> Object:
    """A chart that is used twice needs an alias for each use."""
    locked = entries(_read(lock), "dependencies")
    return {"dependencies": [{**entry, "alias": f"d{position}"} for position, entry in enumerate(locked)]}


def _lacks_dependencies(chart: Path) -> bool:
    if not (wanted := {dependency.get("name") for dependency in _dependencies(chart)}):
        return False
    subcharts = (content for name, content in files_of(chart) if re.fullmatch(r"charts/[^/]+/Chart\.yaml", name))
    return not wanted <= {mapping_in(content).get("name") for content in subcharts}
