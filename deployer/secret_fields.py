"""Which fields of a step's workloads have held a secret, so that a diff can hide values that nobody declares now."""

import re
from collections.abc import Iterator
from typing import Any

from deployer.contracts.context import Context
from deployer.contracts.values import Version
from deployer.fields import as_text
from deployer.report.masking import SHORTEST_MASKED

_MEMO = "secret_fields"
_MOST_FIELDS = 500
_EVERY_FIELD = "*"
_ANY_KEY = "<key>"
_SHORTEST_RETIRED = 12
# What is shown of a version whose secret fields were never recorded, beside its numbers.
_HARMLESS = re.compile(r"(^|\.)(image|apiVersion|kind|metadata\.name(space)?|resources\.(limits|requests)\.\w+)$")


class SecretValues:
    """The values in one document's secret fields."""

    def __init__(self, context: Context, texts: set[str]) -> None:
        self._masker = context.reporter.masker
        self._texts = texts

    def __contains__(self, value: Any) -> bool:
        """Whether any part of a JSON value is one of them, or is one of today's secrets."""
        texts = (text for _, text, _ in _fields(value))
        return self._masker.is_secret(value) or any(text in self._texts for text in texts)

    def found_in(self, text: str) -> bool:
        """For a value that the platform has put together from several."""
        return text in self or any(len(secret) >= SHORTEST_MASKED and secret in text for secret in self._texts)


class SecretFields:
    """A field is a path of keys, such as `Deployment.spec.template.spec.containers.env[DB_URL].value`.

    It has no object's name and no position in a list, so it outlasts a rename. The record holds only these paths.
    """

    def __init__(self, context: Context, current: Any = None) -> None:
        """`current` is what the plan renders now, as a JSON value; None for a command that renders nothing."""
        self._context = context
        self._current = current
        self._public: set[str] | None = None

    def remember(self) -> None:
        """Call it in `apply`, before the first change. It writes the record only when there is a new field."""
        journal, masker = self._context.journal, self._context.reporter.masker
        stored = journal.memo.get(_MEMO) or {"fields": [], "unrecorded": sorted({v.id for v in journal.versions})}
        fields = set(stored["fields"])
        for field, text, _ in _fields(self._current):
            if field not in fields and masker.is_secret(text):
                fields.add(_above_secret_key(field, masker.visible(field)))
        if len(fields) > _MOST_FIELDS or _EVERY_FIELD in fields:
            fields = {_EVERY_FIELD}
        journal.remember(_MEMO, {**stored, "fields": sorted(fields)})

    def values_in(self, document: Any, version: Version | None = None) -> SecretValues:
        """What to hide of a live or stored document that has the form of `current`.

        `version` is the one that the document belongs to. Default: what is live.
        """
        stored = self._context.journal.memo.get(_MEMO) or {}
        fields = set(stored.get("fields", ()))
        below = tuple(field.removesuffix(_ANY_KEY) for field in fields if field.endswith(_ANY_KEY))
        everything = _EVERY_FIELD in fields or self._is_unrecorded(version)
        texts = set()
        for field, text, is_text in _fields(document):
            if field in fields or field.startswith(below):
                texts.add(text)
                self._retire(text)
            elif everything and is_text and not field.endswith(_ANY_KEY) and not _HARMLESS.search(field):
                texts.add(text)
        return SecretValues(self._context, texts)

    def _is_unrecorded(self, version: Version | None) -> bool:
        """Whether it was deployed before the record kept secret fields, so that any field may be one."""
        journal = self._context.journal
        if (stored := journal.memo.get(_MEMO)) is None:
            return bool(journal.versions)
        version = version or journal.last_good
        return version.id in stored["unrecorded"] if version else bool(stored["unrecorded"])

    def _retire(self, text: str) -> None:
        """An old secret may also come back in the platform's errors and logs."""
        if self._public is None:
            self._public = {text for _, text, _ in _fields(self._current)}
        if len(text) >= _SHORTEST_RETIRED and "\n" not in text and text not in self._public:
            self._context.hide(text)


def _above_secret_key(field: str, visible: list[str]) -> str:
    """The path itself must not give a secret away, so everything beside such a key counts as secret."""
    if len(visible) == 1:
        return field
    return re.sub(r"[^.\[]*$", "", visible[0]) + _ANY_KEY


def _fields(value: Any, field: str = "") -> Iterator[tuple[str, str, bool]]:
    """The field of each key and each scalar, its text, and whether it is a string."""
    if isinstance(value, dict):
        if not field and isinstance(value.get("kind"), str):
            field = value["kind"]
        elif "name" in value and ("value" in value or "valueFrom" in value):
            field = f"{field}[{value['name']}]"
        for key, item in value.items():
            inner = f"{field}.{key}" if field else str(key)
            yield f"{inner}{_ANY_KEY}", str(key), True
            yield from _fields(item, inner)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _fields(item, field)
    elif value not in (None, "") and not isinstance(value, bool):
        yield field, str(as_text(value)), isinstance(value, str)
