"""What a commit means for a plan, as digests that are equal when it changes nothing."""

import re
from typing import Any

from deployer.contracts.values import digest
from deployer.engine.load import Loaded
from deployer.engine.session import Session
from deployer.engine.step import Step
from deployer.gitops.repository import Repository

_WORD = re.compile(r"""[^\s=;|&<>()'"]+""")


def fingerprint(session: Session, loaded: Loaded, repository: Repository) -> dict[str, str]:
    def rules(step: Step) -> object:
        spec = step.spec
        # Without defaults, so that a new version of deployer is no change; masked, so that a new token is none.
        sections = [part.model_dump(exclude_defaults=True) for part in (spec.settings, spec.options, *spec.checks)]
        return session.reporter.masker.value(sections), [_files(step, check, repository) for check in spec.checks]

    files = [_files(step, step.spec.settings, repository) for step in loaded.steps]
    return {
        "input": digest([loaded.digest, files]),
        "files": digest([ids for ids in files if ids]),
        "rules": digest([rules(step) for step in loaded.steps]),
    }


def names_no_file(step: Step, repository: Repository) -> bool:
    """A command such as `make deploy`, for which no change to the files that it reads would be noticed."""
    settings = step.spec.settings
    return hasattr(settings, "run") and not getattr(settings, "inputs", ()) and not _files(step, settings, repository)


def _files(step: Step, section: Any, repository: Repository) -> list[str]:
    """A command renders to its words alone, yet a change to a script or file that it names counts too."""
    folder = step.spec.sources.path(getattr(section, "cwd", None) or ".")
    words = [word for argument in getattr(section, "run", ()) for word in (argument, *_WORD.findall(argument))]
    return repository.content_ids([folder / word for word in words if word and "\0" not in word])
