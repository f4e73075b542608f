"""The job that a step names: its jobspec, parsed once, and its ID, namespace and region."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from deployer import sops, stand_ins
from deployer.caching import cached_property
from deployer.contracts.context import Context
from deployer.contracts.values import Rendered, digest
from deployer.errors import Invalid, Problem
from deployer.targets.nomad.client.api import Api
from deployer.targets.nomad.client.connection import connect
from deployer.targets.nomad.model.job import Job, counts, fingerprint, groups, scaling_digest
from deployer.targets.nomad.settings import NamedJob, NomadSettings
from deployer.targets.nomad.spec import parsing
from deployer.targets.nomad.spec.advice import advise
from deployer.targets.nomad.spec.jobspec import Jobspec, read_jobspec, without_layout

T = TypeVar("T")
_RANDOM_ID = re.compile(r"(?<![\w.])uuidv4\(\s*\)")
_FIXED_ID = "sha1(0)"  # with no quotes, since it may stand within a string


class JobSource:
    def __init__(self, settings: NomadSettings, context: Context) -> None:
        self._settings = settings
        self._context = context
        self._offline: Job | None = None
        self._repeatable: Job | None = None  # `_offline`, but the same at every parsing
        self.rendered = False

    @cached_property
    def spec(self) -> Jobspec:
        return read_jobspec(self._settings, self._context.sources)

    def render(self) -> Rendered:
        spec = self.spec
        if spec.unset:
            raise Invalid(*spec.unset)
        self._scope(spec.identity)
        self._offline = spec.job or self._parse(lambda one: parsing.parse_offline(one, self._context))
        self._repeatable = self._without_random_ids()
        self.rendered = True
        advice = [] if spec.job else advise(spec.text)
        # Each release of the binary prints other blank fields, which must not make a migration run again.
        written = {name: group.get("Count") for name, group in groups(self._offline or {}).items()}
        parsed = [fingerprint(self._repeatable), written] if self._repeatable else spec.job
        return Rendered({spec.file: spec.text}, digest(parsed or spec.text), advice)

    def parsed_input(self) -> Any:
        if job := self._repeatable:
            return [fingerprint(job), counts(job), scaling_digest(job)]
        return self.spec.job or without_layout(self.spec.text)

    @cached_property
    def job(self) -> Job:
        """As the jobspec has it."""
        job = self._offline or self.spec.job
        if not job:
            api = self._unscoped.within(*self._scope(self.spec.identity))
            job = self._parse(lambda one: parsing.parse(one, api, self._context))
        namespace, region = self._scope(job)
        return {**job, "Namespace": namespace, "Region": region}

    @cached_property
    def identity(self) -> Mapping[str, Any]:
        """Other commands than `run` lack its variables, so they parse only if they have to."""
        if isinstance(self._settings, NamedJob):
            return {"ID": self._settings.job}
        return self.job if self.rendered or None in self.spec.identity.values() else self.spec.identity

    @cached_property
    def api(self) -> Api:
        namespace, region = self._scope(self.identity)
        self._context.sources.require_known(f"{namespace} {region}")
        return self._unscoped.within(namespace, region)

    @cached_property
    def _unscoped(self) -> Api:
        return Api(*connect(self._settings, self._context), self._context.retry, "default", None)

    def _without_random_ids(self) -> Job | None:
        """Jobspecs often put `uuidv4()` in their meta, which must not make every rendering a new input."""
        if self.spec.job or not self._offline:
            return None
        text, found = _RANDOM_ID.subn(_FIXED_ID, self.spec.text)
        if found:
            with suppress(Invalid):  # the jobspec takes the ID apart
                return parsing.parse_offline(replace(self.spec, text=text), self._context)
        return self._offline

    def _parse(self, parser: Callable[[Jobspec], T]) -> T:
        """Also hides what HCL's functions make of a secret."""
        spec = self.spec
        job = stand_ins.derive(self._context.reporter.masker, spec.text, lambda text: parser(replace(spec, text=text)))
        hint = "Name the encrypted file under `var_files` or `secrets`, and it is decrypted"
        sops.refuse_ciphertext(job, f"the job in {spec.file}", hint)
        return job

    def _scope(self, job: Mapping[str, Any]) -> tuple[str, str | None]:
        """As in the CLI, the jobspec beats the environment."""
        own_region = None if job.get("Region") == "global" else job.get("Region")  # what Nomad fills in for none
        chosen = []
        for key, own in (("namespace", job.get("Namespace")), ("region", own_region)):
            step = getattr(self._settings, key)
            if own and step and own != step:
                message = f"the step says {key} `{step}`, but its jobspec says `{own}`"
                raise Invalid(Problem(message, hint="Remove one of them"))
            chosen.append(own or step or os.getenv(f"NOMAD_{key.upper()}") or None)
        if chosen[0] == "*":
            raise Invalid("`*` is not a namespace to deploy to; name one in the jobspec or the step")
        return chosen[0] or "default", chosen[1]
