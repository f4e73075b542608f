"""Pydantic's errors in the plan's own terms."""

import re
import typing
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import BaseModel

from deployer.documents import KeyPath
from deployer.messages import closest, did_you_mean, suggest

_EXPECTED = {
    "dict_type": "expected a mapping of `key: value` lines",
    "model_type": "expected a mapping of `key: value` lines",
    "list_type": "expected a list",
    "string_type": "expected text",
    "too_short": "must not be empty",
}


def explain(model: type[BaseModel], value: Any, path: KeyPath, error: Any) -> tuple[KeyPath, str, str | None]:
    """The place, the message and a hint, for one error in the section at `path`."""
    where = (*path, *_in_input(value, error["loc"], keep_last=error["type"] == "missing"))
    key = next((part for part in reversed(where) if isinstance(part, str)), "the plan")
    if error["type"] == "extra_forbidden":
        return where, f"unknown key `{key}`", suggest(key, _keys_at(model, error["loc"][:-1]))
    if error["type"] == "missing":
        return where, f"`{key}` is missing", "Add it here"
    message = _EXPECTED.get(error["type"]) or error["msg"].removeprefix("Value error, ")
    choices = re.findall(r"'([^']+)'", message) if error["type"] == "literal_error" else []
    hint = did_you_mean(str(error["input"]), choices)
    return where, f"`{key}`: {message.replace('Input should be', 'expected')}", hint


def is_misspelt(error: Any, errors: Sequence[Any]) -> bool:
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
