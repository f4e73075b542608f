"""Secrets in the argument lists of a step's commands and checks, which other users of the machine can read."""

from collections.abc import Iterable, Set
from typing import Any

from deployer.contracts.values import Finding
from deployer.fields import argument_lists
from deployer.plan.sources import StepSources


def secrets_in_arguments(parts: Iterable[tuple[Any, Set[str]]], sources: StepSources) -> list[Finding]:
    """Each part of the step comes with the names of the secrets that went into it.

    A secret that was kept encrypted or in a secret manager is refused. One from the environment or a file is a warning.
    """
    masker = sources.reader.masker
    names = {name for part, used in parts if used and masker.is_secret(list(argument_lists(part))) for name in used}
    if not names:
        return []
    message = "a secret is in an argument list, where other users can see it; pass it in `env`"
    return [Finding("secret-in-arguments", message, warning=not names & sources.protected)]
