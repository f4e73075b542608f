"""Reading users' files as text and as YAML, within limits that refuse a runaway input quickly."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from deployer.errors import Invalid, Problem

MAX_FILE_BYTES = 32 * 1024 * 1024
MAX_PLAN_BYTES = 4 * 1024 * 1024  # plans and var files
MAX_NESTING = 100
MAX_ALIASED_VALUES = 1_000_000

# JSON escapes an emoji as two halves, which YAML refuses.
_JSON_PAIR = re.compile(r"\\\\|(\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})")
_SURROGATE = re.compile("[\ud800-\udfff]")
_STANDARD_TAG = re.compile(r"tag:yaml\.org,2002:(?:str|int|float|bool|null|seq|map)")
_TYPED = tuple(f"tag:yaml.org,2002:{kind}" for kind in ("int", "float", "bool", "null"))
_RESOLVER, _CONSTRUCTOR = yaml.resolver.Resolver(), yaml.constructor.SafeConstructor()

KeyPath = tuple[str | int, ...]
# Gives a scalar its value from its text, whether it was unquoted, and its explicit tag.
ScalarRule = Callable[[str, bool, str | None], Any]


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    hint = "Save it with the UTF-8 encoding"
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(limit + 1)
    except UnicodeDecodeError as error:
        raise Invalid(Problem(f"is not UTF-8 text ({error.reason})", str(path), hint=hint)) from None
    except (OSError, ValueError) as error:
        raise Invalid(Problem(f"cannot be read: {getattr(error, 'strerror', error)}", str(path))) from None
    if len(text) > limit:
        raise Invalid(Problem(f"is larger than the limit of {limit >> 20} MiB", str(path)))
    if "\0" in text:
        raise Invalid(Problem("is not UTF-8 text (it has NUL bytes, as UTF-16 does)", str(path), hint=hint))
    return text


def is_utf8(value: Any) -> bool:
    """Python passes other bytes in arguments and the environment on as lone surrogates."""
    return not isinstance(value, str) or not _SURROGATE.search(value)


def leaves(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Each scalar in nested mappings and lists, with its path."""
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, value


def map_leaves(value: Any, change: Callable[[KeyPath, Any], Any], path: KeyPath = ()) -> Any:
    """A copy of nested mappings and lists, with each scalar changed."""
    if isinstance(value, dict):
        return {key: map_leaves(item, change, (*path, key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_leaves(item, change, (*path, at)) for at, item in enumerate(value)]
    return change(path, value)


def lossless_scalar(text: str, plain: bool, tag: str | None = None) -> Any:
    """A number only when printing it gives the same text, so `1.10` and `0755` stay as typed."""
    if (tag or "").endswith(":str") or not (plain or tag):
        return text
    if text in ("", "~", "null", "Null", "NULL"):
        return None
    if text in ("true", "True", "TRUE", "false", "False", "FALSE"):
        return text.lower() == "true"
    if text.lstrip("-").replace(".", "", 1).isdecimal():
        for number in (int, float):
            try:
                if str(value := number(text)) == text:
                    return value
            except ValueError:
                continue
    return text


def typed_scalar(text: str, plain: bool, tag: str | None = None) -> Any:
    """As YAML 1.1 has it, which Python's and Ruby's own parsers follow. A date stays text."""
    kind = tag or _RESOLVER.resolve(yaml.ScalarNode, text, (plain, False))  # type: ignore[no-untyped-call]
    try:
        return (
            _CONSTRUCTOR.yaml_constructors[kind](_CONSTRUCTOR, yaml.ScalarNode(kind, text)) if kind in _TYPED else text
        )
    except (ValueError, LookupError):
        return text


def untagged_scalar(text: str, plain: bool, tag: str | None = None) -> Any:
    """As `lossless_scalar`, for a file that may have tags of its own."""
    return lossless_scalar(text, plain and not tag)


@dataclass
class Document:
    value: Any
    file: str
    line: int
    lines: dict[KeyPath, int] = field(default_factory=dict)
    mistakes: list[Problem] = field(default_factory=list)  # those that did not stop the reading

    def problem(self, path: KeyPath, message: str, hint: str | None = None) -> Problem:
        """A problem at the line of `path`, or of its nearest parent that the file has."""
        known = (path[:end] for end in range(len(path), 0, -1) if path[:end] in self.lines)
        return Problem(message, self.file, self.lines.get(next(known, ()), self.line), hint)


def parse_yaml(
    text: str, file: str, scalar: ScalarRule = lossless_scalar, *, with_lines: bool = True, repeated_keys: bool = False
) -> list[Document]:
    """Every document that is not blank. Keys are text. One that repeats is an error, unless the last may win."""
    documents = _parse(text, file, scalar, with_lines)
    mistakes = [mistake for document in documents for mistake in document.mistakes]
    if mistakes and not repeated_keys:
        raise Invalid(*mistakes)
    return documents


def _parse(text: str, file: str, scalar: ScalarRule, with_lines: bool) -> list[Document]:
    documents = []
    try:
        parser = yaml.CSafeLoader(_JSON_PAIR.sub(_one_character, text) if text.lstrip()[:1] in "{[" else text)
        parser.get_event()
        while not isinstance(parser.get_event(), yaml.StreamEndEvent):
            document = _Builder(parser, file, scalar, with_lines).document()
            parser.get_event()
            if document.value is not None:
                documents.append(document)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        message = " ".join(filter(None, ("not valid YAML:", error.problem, error.context)))
        raise Invalid(Problem(message, file, line, _syntax_hint(text, line))) from None
    except (yaml.YAMLError, UnicodeError) as error:
        position = getattr(error, "position", None)  # in bytes
        line = None if position is None else text.encode()[:position].count(b"\n") + 1
        raise Invalid(Problem(f"not valid YAML: {getattr(error, 'reason', error)}", file, line)) from None
    return documents


def _one_character(found: re.Match[str]) -> str:
    return str(json.loads(f'"{found[0]}"')) if found[1] else found[0]


def read_mapping(path: Path, problems: list[Problem] | None = None) -> Document:
    return parse_mapping(read_text(path, MAX_PLAN_BYTES), str(path), problems)


def parse_mapping(text: str, file: str, problems: list[Problem] | None = None) -> Document:
    """A text that holds one YAML mapping; a blank one holds an empty mapping.

    Mistakes that leave the rest readable go to `problems`, if it is given.
    """
    documents = _parse(text, file, lossless_scalar, with_lines=True) or [Document({}, file, 1)]
    if problems is not None:
        problems += documents[0].mistakes
    elif documents[0].mistakes:
        raise Invalid(*documents[0].mistakes)
    if len(documents) > 1:
        raise Invalid(documents[1].problem((), "a second YAML document starts here; expected one"))
    if not isinstance(documents[0].value, dict):
        raise Invalid(documents[0].problem((), "expected a mapping of `key: value` lines"))
    return documents[0]


def _syntax_hint(text: str, line: int | None) -> str | None:
    source = "".join(text.split("\n")[line - 1 : line]) if line else ""
    if "\t" in source:
        return "Indent with spaces, not tabs"
    if "{{" in source or "{%" in source:
        return 'Put quotes around a value that has "{{ }}" in it'
    if source.startswith("```"):
        return "Remove the Markdown fence"
    return "The file has no-break spaces; replace them with plain ones" if "\xa0" in text else None


class _Builder:
    """Builds values from parser events, so that depth and aliases are limited before they cost."""

    def __init__(self, parser: Any, file: str, scalar: ScalarRule, with_lines: bool) -> None:
        self._parser = parser
        self._file = file
        self._scalar = scalar
        self._lines: dict[KeyPath, int] | None = {} if with_lines else None
        self._anchors: dict[str, Any] = {}
        self._aliased = 0
        self._mistakes: list[Problem] = []

    def document(self) -> Document:
        event = self._parser.get_event()
        value = self._value(event, ())
        return Document(value, self._file, event.start_mark.line + 1, self._lines or {}, self._mistakes)

    def _refuse(self, event: Any, message: str, hint: str | None = None) -> Invalid:
        return Invalid(Problem(message, self._file, event.start_mark.line + 1, hint))

    def _value(self, event: Any, path: KeyPath) -> Any:
        if type(event) is yaml.ScalarEvent and event.tag is event.anchor is None:  # nearly all are
            return self._scalar(event.value, not event.style, None)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                hint = "Put quotes around a value that starts with *"  # which is not quoted here: it may be a password
                raise self._refuse(event, "an alias has no finished anchor above it", hint)
            return self._copy(self._anchors[event.anchor], event, len(path))
        # Plans have no tags of their own, so `!env X` or a password that starts with ! would be misread.
        if self._scalar is lossless_scalar and event.tag and not _STANDARD_TAG.fullmatch(event.tag):
            raise self._refuse(event, "YAML tags are not supported", "Put quotes around a value that starts with !")
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event.value, not event.style, event.tag)
        elif len(path) >= MAX_NESTING:
            raise self._refuse(event, f"nested deeper than the limit of {MAX_NESTING} levels")
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._sequence(path)
        else:
            value = self._mapping(path)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _copy(self, value: Any, event: Any, depth: int) -> Any:
        self._aliased += 1 + (len(value) // 64 if isinstance(value, str) else 0)
        if self._aliased > MAX_ALIASED_VALUES:
            raise self._refuse(event, f"aliases expand past the limit of {MAX_ALIASED_VALUES:,} values")
        if depth > MAX_NESTING:
            raise self._refuse(event, f"nested deeper than the limit of {MAX_NESTING} levels")
        if isinstance(value, dict):
            return {key: self._copy(item, event, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [self._copy(item, event, depth + 1) for item in value]
        return value

    def _child(self, event: Any, path: KeyPath, line_of: Any) -> Any:
        if self._lines is not None:
            self._lines[path] = line_of.start_mark.line + 1
        return self._value(event, path)

    def _sequence(self, path: KeyPath) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := self._parser.get_event(), yaml.SequenceEndEvent):
            items.append(self._child(event, (*path, len(items)), event))
        return items

    def _mapping(self, path: KeyPath) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        next_event = self._parser.get_event
        while not isinstance(event := next_event(), yaml.MappingEndEvent):
            key = self._key(event, path)
            value = self._child(next_event(), (*path, key), event)
            if key == "<<" and not getattr(event, "style", None):
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise self._refuse(event, "`<<` merges mappings only")
                    merged = {**source, **merged}
            else:
                if key in own:
                    twice = self._refuse(event, f"the key `{key}` appears twice", "Remove one of them")
                    self._mistakes += twice.problems
                own[key] = value
        return {**merged, **own} if merged else own

    def _key(self, event: Any, path: KeyPath) -> str:
        key = self._value(event, (*path, ""))
        if type(key) is str:
            return key
        if isinstance(key, dict | list):
            raise self._refuse(event, "a key must be text", 'Put quotes around a value that starts with "{{"')
        if isinstance(key, bool):
            return str(key).lower()
        return getattr(event, "value", "null") if key is None else str(key)
