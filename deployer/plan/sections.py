"""Turning one section of a plan into settings: render its strings, validate it, and place each mistake."""

import re
import typing
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from deployer.checks.base import Check, check_names, check_type
from deployer.documents import Document, KeyPath
from deployer.errors import Invalid, Problem
from deployer.messages import closest, did_you_mean, suggest
from deployer.plan.budget import MAX_RENDERED_CHARACTERS, TooCostly, size_of
from deployer.plan.scope import Scope
from deployer.unset import Unset, unset_names

M = TypeVar("M", bound=BaseModel)

_EXPECTED = {
    "dict_type": "expected a mapping of `key: value` lines",
    "model_type": "expected a mapping of `key: value` lines",
    "list_type": "expected a list",
    "string_type": "expected text",
    "too_short": "must not be empty",
}


@dataclass
class Sections:
    document: Document
    problems: list[Problem] = field(default_factory=list)
    lines: dict[str, int] = field(default_factory=dict)
    _room: int = 4 * MAX_RENDERED_CHARACTERS  # for all of a plan's strings together

    def complain(self, path: KeyPath, message: str, hint: str | None = None) -> None:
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
                self.complain(path, problem.message, problem.hint)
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
            self.complain(path, f"`{name}` is a secret, and cannot be part of a name", hint)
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
                if not stand_in and not reported and not _misspelt(found, errors):
                    self._report(model, value, path, found)
            reported = True
            wrong = {found["loc"][0] for found in errors if found["loc"]}
            if not isinstance(value, dict) or not wrong & value.keys():
                return None
            value = {key: item for key, item in value.items() if key not in wrong}

    def check(self, source: Any, path: KeyPath, scope: Scope) -> Check | None:
        if not isinstance(source, dict) or len(source) != 1:
            self.complain(path, "a check has exactly one key", f"Use one of: {', '.join(check_names())}")
            return None
        ((kind, body),) = source.items()
        if kind not in check_names():
            self.complain((*path, kind), f"unknown check `{kind}`", suggest(kind, check_names()))
            return None
        model = check_type(kind)
        if not isinstance(body, dict) and model.shorthand:
            body = {model.shorthand: body}
        return self.validate(model, self.render(body, (*path, kind), scope), (*path, kind))

    def _report(self, model: type[BaseModel], value: Any, path: KeyPath, error: Any) -> None:
        where = (*path, *_in_input(value, error["loc"], keep_last=error["type"] == "missing"))
        key = next((part for part in reversed(where) if isinstance(part, str)), "the plan")
        if error["type"] == "extra_forbidden":
            self.complain(where, f"unknown key `{key}`", suggest(key, _keys_at(model, error["loc"][:-1])))
        elif error["type"] == "missing":
            self.complain(where, f"`{key}` is missing", "Add it here")
        else:
            message = _EXPECTED.get(error["type"]) or error["msg"].removeprefix("Value error, ")
            choices = re.findall(r"'([^']+)'", message) if error["type"] == "literal_error" else []
            hint = did_you_mean(str(error["input"]), choices)
            self.complain(where, f"`{key}`: {message.replace('Input should be', 'expected')}", hint)


def _rendered(source: str, scope: Scope, keep_type: bool) -> Any:
    if "{{" not in source and "{%" not in source:
        return source
    from deployer.plan.templates import render_string  # Jinja is slow to import

    return render_string(source, scope, keep_type)


def _misspelt(error: Any, errors: Sequence[Any]) -> bool:
    """A missing key that is there under a wrong name, which is reported once as unknown."""
    extra = (e["loc"] for e in errors if e["type"] == "extra_forbidden" and e["loc"][:-1] == error["loc"][:-1])
    return error["type"] == "missing" and any(closest(str(loc[-1]), [str(error["loc"][-1])]) for loc in extra)


def _in_input(value: Any, location: KeyPath, keep_last: bool) -> Iterator[str | int]:
    """A pydantic location without the names of union members."""
    for position, part in enumerate(location, 1):
        if (isinstance(value, dict) and part in value) or (isinstance(value, list) and part in range(len(value))):
            value = value[typing.cast(Any, part)]
            yield part
        elif keep_last and position == len(location):
            yield part


def _keys_at(model: type[BaseModel], location: KeyPath) -> list[str]:
    for part in location:
        if info := model.model_fields.get(str(part)):
            model = next(_models_in(info.annotation), model)
    return [info.alias or name for name, info in model.model_fields.items()]


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _models_in(argument)
