"""Field types shared by the plan's schema and the settings of targets and checks."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from itertools import pairwise
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

_UNITS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
_LONGEST_DAYS = 3650
_PART = re.compile(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d) ?")


def _describe_fields(schema: dict[str, Any], model: type[BaseModel]) -> None:
    """Pydantic's own `use_attribute_docstrings` would parse every class's source at the start of every run."""
    for base in (base for base in reversed(model.__mro__) if issubclass(base, Settings)):
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(base))).body
        for pair in pairwise(ast.iter_child_nodes(definition)):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    if field := model.model_fields.get(name):
                        schema["properties"][field.alias or name]["description"] = inspect.cleandoc(text)


class Settings(BaseModel):
    """A section of a plan. An attribute's docstring is its entry in the JSON Schema and the manual."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
        json_schema_extra=_describe_fields,
        defer_build=True,
    )


def parse_duration(value: Any) -> float:
    text = str(value).strip().lower()
    if text == "0":
        return 0.0
    if not 0 < len(text) < 100 or _PART.sub("", text):
        raise ValueError("expected a duration with its unit, such as 30s, 10m or 1h30m")
    seconds = sum(float(amount) * _UNITS[unit] for amount, unit in _PART.findall(text))
    if seconds > _LONGEST_DAYS * _UNITS["d"]:
        raise ValueError(f"longer than the limit of {_LONGEST_DAYS}d")
    return seconds


def as_text(value: Any) -> Any:
    """Numbers and booleans as they were typed; anything else unchanged."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(value) if isinstance(value, int | float) else value


def _text(value: Any) -> Any:
    if isinstance(value, str) and "\0" in value:
        raise ValueError("must not hold a NUL character")
    return as_text(value)


class _Arguments(list[str]):
    """An argument list, which `argument_lists` can tell from other lists."""


def _marked(value: list[str]) -> list[str]:
    return _Arguments(value)


def argument_lists(value: Any) -> Iterator[list[str]]:
    """Each command in a section of a plan, at any depth."""
    if isinstance(value, _Arguments):
        yield value
    elif isinstance(value, BaseModel | list):
        for inner in value if isinstance(value, list) else vars(value).values():
            yield from argument_lists(inner)


def _argument_list(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError("expected an argument list such as [./deploy, --prod], not a shell string")
    return value


def _pattern(value: str) -> str:
    try:
        re.compile(value)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return value


def one_or_many(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Duration = Annotated[
    float,
    BeforeValidator(parse_duration),
    WithJsonSchema({"type": ["string", "integer"], "minimum": 0, "maximum": 0, "examples": ["30s", "10m"]}),
]
Text = Annotated[str, BeforeValidator(_text), WithJsonSchema({"type": ["string", "number", "boolean"]})]
Texts = Annotated[
    list[Text],
    BeforeValidator(one_or_many),
    WithJsonSchema({"type": ["array", "string"], "items": {"type": "string"}}),
]
Command = Annotated[list[Text], BeforeValidator(_argument_list), Field(min_length=1), AfterValidator(_marked)]
Pattern = Annotated[Text, AfterValidator(_pattern)]
