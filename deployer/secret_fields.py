"""Which fields of a step's workloads have held a secret, so that a diff can hide values that nobody declares now."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from deployer.caching import cached_property
from deployer.contracts.context import Context
from deployer.contracts.values import Version
from deployer.quoting import to_json
from deployer.report.masking import MASK, Masker

_MEMO = "secret_fields"
_MOST_FIELDS = 500
_EVERY_FIELD = "*"
_ANY_KEY = "<key>"
_SHORTEST_WITHIN = 4
_SHORTEST_RETIRED = 12
# What is shown of a version whose secret fields were never recorded, beside its numbers.
_HARMLESS = re.compile(
    r"(^|\.)(image|version|apiVersion|kind|metadata\.name(space)?|resources\.(limits|requests)\.\w+)$"
)


class SecretValues:
    """The values in one document's secret fields, beside today's secrets."""

    def __init__(self, masker: Masker, texts: Collection[str] = (), keys: Collection[str] = ()) -> None:
        self._masker = masker
        self._texts = texts
        self._keys = keys

    def hides(self, value: Any) -> bool:
        """Whether a JSON value must be hidden whole, since masking would not find the secret in it."""
        return any(
            text in self._keys if field.endswith(_ANY_KEY) else text in self._texts or self._masker.is_marked(text)
            for field, text, _ in _fields(value)
        )

    def text(self, value: Any) -> str:
        """A JSON value as it may be shown."""
        return MASK if self.hides(value) else self._masker.text(value if isinstance(value, str) else to_json(value))

    def lines(self, old: str, new: str, after: "SecretValues", context: int) -> Iterator[tuple[str, str]]:
        """The sign and text of each line in a diff from one of this document's texts to one of another's."""
        import difflib

        hidden = {"-": self.hides(old), "+": after.hides(new)}
        hidden[" "] = hidden["-"] and hidden["+"]
        was, now = (self._masker.text(text).splitlines() for text in (old, new))
        for line in list(difflib.unified_diff(was, now, n=context, lineterm=""))[2:]:
            if line[0] != "@":
                yield line[0], MASK if hidden[line[0]] else line[1:]

    def path(self, path: str) -> str:
        """A path of keys as it may be shown."""
        return self._masker.text(re.sub(r"[^.\[\]]+", lambda key: MASK if key[0] in self._keys else key[0], path))

    def hides_joined(self, text: str) -> bool:
        """As `hides`, for a text that the platform may have put together from a list."""
        return self.hides(text) or any(len(old) >= _SHORTEST_WITHIN and old in text for old in self._texts)


class SecretFields:
    """A field is a path of keys, such as `Deployment.spec.template.spec.containers.env[DB_URL].value`.

    It has no object's name and no position in a list, so it outlasts a rename. The record holds only these paths.
    """

    def __init__(self, context: Context, current: Any = None) -> None:
        """`current` is what the plan renders now, as a JSON value; None for a command that renders nothing."""
        self._journal = context.journal
        self._masker = context.reporter.masker
        self._current = current
        self.today = SecretValues(self._masker)  # what to hide of `current`

    def remember(self) -> None:
        """Call it in `apply`, before the first change. It writes the record only when there is a new field."""
        journal = self._journal
        stored = journal.memo.get(_MEMO) or {"unrecorded": sorted({version.id for version in journal.versions})}
        too_many = len(self._fields) > _MOST_FIELDS or _EVERY_FIELD in self._fields
        journal.remember(_MEMO, {**stored, "fields": [_EVERY_FIELD] if too_many else sorted(self._fields)})

    def values_in(self, document: Any, version: Version | None = None) -> SecretValues:
        """What to hide of a live or stored document that has the form of `current`.

        `version` is the one that the document belongs to. Default: what is live.
        """
        fields = self._fields
        below = tuple(field.removesuffix(_ANY_KEY) for field in fields if field.endswith(_ANY_KEY))
        everything = _EVERY_FIELD in fields or self._is_unrecorded(version)
        texts, keys = set(), set()
        for field, text, is_string in _fields(document):
            if field in fields:
                texts.add(text)
                if len(text) >= _SHORTEST_RETIRED and "\n" not in text and text not in self._current_texts:
                    self._masker.hide(text)  # it may also come back in the platform's errors and logs
            elif field.endswith(_ANY_KEY):
                if field.startswith(below) and text not in self._current_texts:
                    keys.add(text)
            elif field.startswith(below) or (everything and is_string and not _HARMLESS.search(field)):
                texts.add(text)
        return SecretValues(self._masker, texts, keys)

    @cached_property
    def _fields(self) -> set[str]:
        fields = set((self._journal.memo.get(_MEMO) or {}).get("fields", ()))
        masked = set(filter(self._masker.spans, self._current_texts))
        marked = set(filter(self._masker.is_marked, self._current_texts))
        for field, text, _ in _fields(self._current) if masked or marked else ():
            if text in masked or (text in marked and not field.endswith(_ANY_KEY)):
                before, *after = self._masker.visible(field)
                # The path must not give a secret away, so everything beside a key that is one counts as secret.
                fields.add(re.sub(r"[^.\[]*$", "", before) + _ANY_KEY if after else field)
        return fields

    @cached_property
    def _current_texts(self) -> set[str]:
        """The texts that `_fields` gives, in a fifth of the time that their paths take."""
        texts: set[str] = set()
        values = [self._current]
        for value in values:
            if isinstance(value, dict):
                texts.update(map(str, value))
                values += value.values()
            elif isinstance(value, list | tuple):
                values += value
            elif _has_text(value):
                texts.add(str(value))
        return texts

    def _is_unrecorded(self, version: Version | None) -> bool:
        """Whether it was deployed by hand, or before the record kept secret fields, so that any field may be one."""
        if (stored := self._journal.memo.get(_MEMO)) is None:
            return bool(self._journal.versions or self._fields)
        version = version or self._journal.last_good
        return version.id in stored["unrecorded"] if version else bool(stored["unrecorded"])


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
    elif _has_text(value):
        yield field, str(value), isinstance(value, str)


def _has_text(scalar: Any) -> bool:
    return scalar not in (None, "") and not isinstance(scalar, bool)
