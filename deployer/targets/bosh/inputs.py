"""The step's manifest and variables, read once, with their credentials masked."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from deployer.caching import cached_property
from deployer.contracts.context import Context
from deployer.documents import leaves
from deployer.errors import Invalid, Problem
from deployer.targets.bosh.credentials import CredentialDetector, generated, to_mask
from deployer.targets.bosh.manifest import Manifest, build, read_variables
from deployer.targets.bosh.settings import BoshSettings
from deployer.unset import unset_names


class Inputs:
    def __init__(self, settings: BoshSettings, context: Context) -> None:
        self._settings = settings
        self._context = context

    @property
    def deployment(self) -> str:
        if self._chosen_name and not self._settings.deployment:
            # The variable may be left over from other work, and commands such as `destroy` render nothing.
            try:
                manifest = self._built
            except Invalid:
                return self._chosen_name
            self._require_chosen_name(manifest)
        return self._chosen_name or self.manifest.name

    @cached_property
    def manifest(self) -> Manifest:
        self._require_chosen_name(self._built)
        return self._built

    @cached_property
    def _built(self) -> Manifest:
        manifest = build(self._settings, self._context.sources, self._from_files)
        self._hide(to_mask(manifest.content))
        return manifest

    def _require_chosen_name(self, manifest: Manifest) -> None:
        """The director goes by the manifest's name alone."""
        if self._chosen_name not in (None, manifest.name) and not unset_names([self._chosen_name, manifest.name]):
            chooser = "`deployment`" if self._settings.deployment else "BOSH_DEPLOYMENT"
            message = f"is named `{manifest.name}`, but {chooser} says `{self._chosen_name}`"
            raise Invalid(Problem(message, str(self._context.sources.path(self._settings.manifest))))

    def detector(self) -> CredentialDetector:
        mask, from_files = self._context.reporter.masker.text, set()
        with suppress(Invalid):  # a rollback works without the plan's files
            from_files = {value for _, value in leaves(self._from_files)}
        public = {value for _, value in leaves(dict(self._context.sources.variables))}
        return CredentialDetector(lambda text: mask(text) != text, from_files - public, public)

    def credential_sources(self) -> Iterator[Any]:
        """Whatever can be read that may hold a credential."""
        yield self._settings.variables
        with suppress(Invalid):
            yield self._from_files
            yield self.manifest.content

    @property
    def _chosen_name(self) -> str | None:
        return self._settings.deployment or os.environ.get("BOSH_DEPLOYMENT") or None

    @cached_property
    def _from_files(self) -> dict[str, Any]:
        values = read_variables(self._settings, self._context.sources)
        self._hide(to_mask([values, self._settings.variables]) | generated(values))
        return values

    def _hide(self, secrets: set[str]) -> None:
        for secret in secrets:
            self._context.hide(secret)
