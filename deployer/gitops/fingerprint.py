"""What a commit means for a plan, as digests that are equal when it changes nothing."""

import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from deployer.contracts.values import digest
from deployer.engine.load import Loaded
from deployer.engine.session import Session
from deployer.engine.step import Step
from deployer.gitops.repository import Repository

_WORD = re.compile(r"""[^\s=;|&<>()'"]+""")
# These read files of their folder that their arguments do not name.
_FOLDER_READERS = re.compile(
    r"g?make|just|task|rake|mage|invoke|fab|cap|kamal|npm|npx|pnpm|yarn|mvnw?|gradlew?|bazel|terraform|tofu|terragrunt"
    r"|pulumi|cdk|sam|serverless|ansible-playbook|(docker-)?compose|helmfile|skaffold|flyctl|wrangler"
)
_PROSE = re.compile(r"(^|/)(README|CHANGELOG|LICENSE)[^/]*$|\.(md|rst)$")


def fingerprint(session: Session, loaded: Loaded, repository: Repository) -> dict[str, str]:
    """`input` is what is deployed, `files` the part of it that commands read, and `rules` how it is judged."""

    def rules(step: Step) -> object:
        spec = step.spec
        # Without defaults, so that a new version of deployer is no change; masked, so that a new token is none.
        sections = [part.model_dump(exclude_defaults=True) for part in (spec.settings, spec.options, *spec.checks)]
        return session.reporter.masker.value(sections), [_named(step, check, repository) for check in spec.checks]

    named = [_named(step, step.spec.settings, repository) for step in loaded.steps]
    files = [[*ids, *_folder(step, repository)] for step, ids in zip(loaded.steps, named, strict=True)]
    return {
        "input": digest([loaded.digest, files]),
        "named": digest([loaded.digest, named]),  # the `input` of a record that has no `files`
        "files": digest([ids for ids in files if ids]),
        "rules": digest([rules(step) for step in loaded.steps]),
    }


def names_no_file(step: Step, repository: Repository) -> bool:
    """A command for which no change to the files that it reads would be noticed."""
    settings = step.spec.settings
    if not hasattr(settings, "run") or getattr(settings, "inputs", None):
        return False
    return not (_named(step, settings, repository) or _folder(step, repository))


def _words(section: Any) -> Sequence[str]:
    words = [word for argument in getattr(section, "run", ()) for word in (argument, *_WORD.findall(argument))]
    return [word for word in words if word and "\0" not in word]


def _named(step: Step, section: Any, repository: Repository) -> list[str]:
    """A command renders to its words alone, yet a change to a script or file that it names counts too."""
    folder = step.spec.sources.path(getattr(section, "cwd", None) or ".")
    return repository.content_ids([folder / word for word in _words(section)])


def _folder(step: Step, repository: Repository) -> list[str]:
    """For a command such as `make deploy` that lists no `inputs`: all of its folder but prose and the plan."""
    settings, sources = step.spec.settings, step.spec.sources
    reads_folder = any(_FOLDER_READERS.fullmatch(PurePath(word).name) for word in _words(settings))
    if not reads_folder or getattr(settings, "inputs", None):
        return []
    files = repository.files_below(sources.path(getattr(settings, "cwd", None) or "."))
    counted = (name for name in files if not _PROSE.search(name) and repository.checkout / name != sources.plan_file)
    return [f"{files[name]} {name}" for name in counted]
