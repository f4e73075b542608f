"""Turning one section of a plan into settings: render its strings, validate it, and place each mistake."""

from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from deployer.checks.base import Check, check_names, check_type
from deployer.documents import Document, KeyPath
from deployer.errors import Invalid, Problem
from deployer.messages import suggest
from deployer.plan.budget import MAX_RENDERED_CHARACTERS, TooCostly, size_of
from deployer.plan.scope import Scope
from deployer.plan.validation_errors import explain, is_misspelt
from deployer.unset import Unset, unset_names

M = TypeVar("M", bound=BaseModel)


@dataclass
class Sections:
    document: Document
    problems: list[Problem] = field(default_factory=list)
    lines: dict[str, int] = field(default_factory=dict)
    _room: int = 4 * MAX_RENDERED_CHARACTERS  # for all of a plan's strings together

    def add_problem(self, path: KeyPath, message: str, hint: str | None = None) -> None:
        self.problems.append(self.document.problem(path, message, hint))

    def render(self, value: Any, path: KeyPath, scope: Scope, keep_type: bool = False) -> Any:
        """Strings are rendered after parsing, and only those inside a section may become lists or maps."""
        if isinstance(value, dict):
            return {key: self.render(item, (*path, key), scope, True) for key, item in value.items()}
        if isinstance(value, list):
            return [self.render(item, (*path, at), scope, True) for at, item in enumerate(value)]
        if not isinstance(value, str):
            return value
        if self._room < 0:
            return str(Unset("error"))
        try:
            rendered = _rendered(value, scope, keep_type)
            self._room -= size_of(rendered)
            if self._room < 0:
                raise TooCostly("the plan's strings render to more text than the limit")
        except Invalid as error:
            if isinstance(error, TooCostly):  # or each entry of a `for_each` would cost the same again
                self._room = -1
            for problem in error.problems:
                self.add_problem(path, problem.message, problem.hint)
            return str(Unset("error"))
        if isinstance(rendered, str) and path in self.document.lines:
            self.lines.setdefault(rendered, self.document.lines[path])
        return rendered

    def render_name(self, value: Any, path: KeyPath, scope: Scope) -> Any:
        """A name goes into records, so it may not hold a secret."""
        own = replace(scope, used=set())
        rendered = self.render(value, path, own)
        for name in sorted(own.used):
            hint = "Use a variable that is not in an encrypted or secret file"
            self.add_problem(path, f"`{name}` is a secret, and cannot be part of a name", hint)
        return str(Unset("error")) if own.used else rendered

    def validate(self, model: type[M], value: Any, path: KeyPath) -> M | None:
        """Keys that are wrong are reported and dropped, so that the rest can still be checked."""
        reported = False
        value = {} if value is None else value
        while True:
            try:
                return model.model_validate(value)
            except ValidationError as error:
                errors = error.errors(include_url=False)
            for found in errors:
                # A stand-in's mistake was reported where it arose, or is none at all.
                stand_in = found["type"] not in ("missing", "extra_forbidden") and unset_names(found["input"])
                if not stand_in and not reported and not is_misspelt(found, errors):
                    self.add_problem(*explain(model, value, path, found))
            reported = True
            wrong = {found["loc"][0] for found in errors if found["loc"]}
            if not isinstance(value, dict) or not wrong & value.keys():
                return None
            value = {key: item for key, item in value.items() if key not in wrong}

    def check(self, source: Any, path: KeyPath, scope: Scope) -> Check | None:
        if not isinstance(source, dict) or len(source) != 1:
            self.add_problem(path, "a check has exactly one key", f"Use one of: {', '.join(check_names())}")
            return None
        ((kind, body),) = source.items()
        if kind not in check_names():
            self.add_problem((*path, kind), f"unknown check `{kind}`", suggest(kind, check_names()))
            return None
        model = check_type(kind)
        if not isinstance(body, dict) and model.shorthand:
            body = {model.shorthand: body}
        return self.validate(model, self.render(body, (*path, kind), scope), (*path, kind))


def _rendered(source: str, scope: Scope, keep_type: bool) -> Any:
    if "{{" not in source and "{%" not in source:
        return source
    from deployer.plan.templates import render_string  # Jinja is slow to import

    return render_string(source, scope, keep_type)
