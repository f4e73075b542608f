"""The values in a file that was decrypted, or that the plan marks as secret. Nothing here does I/O."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from deployer.documents import KeyPath, leaves, map_leaves, parse_yaml, untagged_scalar
from deployer.errors import Invalid
from deployer.fields import as_text
from deployer.quoting import to_json
from deployer.report.masking import Masker
from deployer.sops import CIPHERTEXT, Encrypted
from deployer.unset import Unset

_ASSIGNMENT = re.compile(r"\s*(?:(?:#|//).*\s*)*(?:export )?[\w.-]+ *=")  # HCL or dotenv
_LINE = re.compile(r"""([ \t]*(?:- +)*(?:(?:export )?["']?([\w./-]+)["']?(?:: +|:$| *= *))?)(.*)""")
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"')
_NO_VALUE = re.compile(r"[\[\]{}(),\s]*|.*\{|---|[|>][-+\d]*|<<-?\w+|EO[A-Z]|(true|false|null),?")
# They name a Kubernetes object in the record and in every message.
_IDENTITY = (("apiVersion",), ("kind",), ("metadata", "name"), ("metadata", "namespace"))


class SecretFile:
    def __init__(self, text: str, encrypted: Encrypted | None) -> None:
        self.text = text
        self._documents = _documents(text)
        self._clear_lines = {_bare(line) for line in encrypted.text.split("\n")} if encrypted else set()
        self._clear = {(path, str(as_text(leaf))) for path, leaf in leaves(encrypted.documents if encrypted else [])}

    @property
    def values(self) -> dict[str, str]:
        """Each secret value, by a name such as `db.password`."""
        if not self._documents:
            return _assigned(self.text)
        found = [(path, leaf) for path, leaf in leaves(self._documents) if self._is_secret(path, leaf)]
        return {self._name(path): str(as_text(leaf)) for path, leaf in found}

    def hide(self, masker: Masker) -> None:
        for value in self.values.values():
            masker.hide(value)
            masker.mark(value)
        # Also as the file spells them, which covers short values, comments and any way of quoting.
        public = {str(leaf) for path, leaf in leaves(self._documents) if not self._is_secret(path, leaf)}
        inner = {line.strip() for value in self.values.values() if "\n" in value for line in value.split("\n")}
        for line in self.text.split("\n"):
            before, _, value = _parts(line)
            if line.strip() in inner:  # what looks like a key here is part of a value
                before, value = line[: len(line) - len(line.lstrip())], line.strip()
            unquoted = value.strip("\"',")
            if _bare(line) not in self._clear_lines and unquoted not in public and any(masker.visible(unquoted)):
                masker.hide_word(value, after=before.lstrip() or before)

    def with_fixed_stand_ins(self) -> str:
        if not self._documents:
            return "\n".join(_line_with_stand_ins(line) for line in self.text.split("\n"))
        return _joined(
            self._documents, lambda path, leaf: fixed_stand_in(leaf) if self._is_secret(path, leaf) else leaf
        )

    def _is_secret(self, path: KeyPath, leaf: Any) -> bool:
        if leaf in (None, "") or isinstance(leaf, bool) or (path, str(as_text(leaf))) in self._clear:
            return False
        document = self._documents[int(path[0])]
        return not (path[1:] in _IDENTITY and "apiVersion" in document and "kind" in document)

    def _name(self, path: KeyPath) -> str:
        metadata = self._documents[int(path[0])].get("metadata") if len(self._documents) > 1 else None
        named = [metadata.get("name")] if isinstance(metadata, dict) else path[:1]
        return ".".join(map(str, [*named, *path[1:]] if len(self._documents) > 1 else path[1:]))


def fixed_stand_in(leaf: Any) -> Any:
    return Unset("secret") if isinstance(leaf, str) else 1


def without_key(encrypted: Encrypted) -> str:
    """The file with a stand-in for each value that could not be decrypted; a single one if it has no structure."""
    unknown = Unset(unset_name(encrypted.file))
    if encrypted.format == "binary":
        return unknown
    return _joined(encrypted.documents, lambda _, leaf: unknown if CIPHERTEXT.fullmatch(str(leaf)) else leaf)


def unset_name(file: str) -> str:
    return re.sub(r"[^a-z0-9]", "", file.rpartition("/")[2].lower()) or "file"


def _joined(documents: Sequence[Any], change: Callable[[KeyPath, Any], Any]) -> str:
    return "\n---\n".join(map(to_json, map_leaves(list(documents), change)))


def _documents(text: str) -> list[Any]:
    """Empty unless the text is YAML or JSON mappings."""
    with suppress(Invalid):
        if not _ASSIGNMENT.match(text):
            found = [one.value for one in parse_yaml(text, "", untagged_scalar, with_lines=False, repeated_keys=True)]
            return found if all(isinstance(document, dict) for document in found) else []
    return []


def _bare(line: str) -> str:
    return line.strip().rstrip(",")


def _parts(line: str) -> tuple[str, str, str]:
    """What comes before a line's value, the key in that, and the value, which is empty if the line has none."""
    found = _LINE.match(line)
    assert found
    value = found[3].strip()
    return found[1], found[2] or "", "" if _NO_VALUE.fullmatch(value) else value


def _assigned(text: str) -> dict[str, str]:
    values: dict[str, str] = {}
    for number, line in enumerate(text.split("\n"), 1):
        _, key, value = _parts(line)
        if value and not value.startswith(("#", "//")):
            for one in [_unquoted(quoted) for quoted in _QUOTED.findall(value)] or [value.strip("'")]:
                name = key or f"line {number}"
                values[f"{name}.{len(values)}" if name in values else name] = one
    return values


def _unquoted(quoted: str) -> str:
    try:
        return str(json.loads(quoted))
    except ValueError:
        return quoted[1:-1]


def _line_with_stand_ins(line: str) -> str:
    before, _, value = _parts(line)
    if value.startswith(("#", "//")):
        return ""
    if _QUOTED.search(value):
        return before + _QUOTED.sub(to_json(fixed_stand_in("")), value)
    return f"{before}1" if value else line
