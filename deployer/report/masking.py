"""Keeps secrets, and anything that a terminal or CI runner would obey, out of the output."""

import base64
import json
import re
import threading
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "***"
# Masking every "1" or "on" would shred the output, and show where the secret is.
SHORTEST_MASKED = 4
_SHORTEST_FRAGMENT = 8
_ANSI = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# GitHub obeys "::" at the start of a line; it, Azure and TeamCity obey "##name[" anywhere.
_LINE_COMMAND = re.compile(r"^(\s*):(?=:)", re.MULTILINE)
_INLINE_COMMAND = re.compile(r"##(?=\w*\[)")


def _base64_forms(data: bytes) -> set[str]:
    """Also as it appears inside a longer encoded value, at each of the three alignments."""
    forms = {base64.b64encode(data).decode()}
    for shift, spoiled in enumerate((0, 2, 3)):
        whole = base64.b64encode(bytes(shift) + data).decode()
        inner = whole[spoiled : (shift + len(data)) * 4 // 3]
        if len(inner) >= _SHORTEST_FRAGMENT:
            forms.add(inner)
    return forms | {form.replace("+", "-").replace("/", "_") for form in forms}


def _forms(secret: str) -> set[str]:
    data = secret.encode(errors="replace")
    escaped = {json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]}
    return {
        secret,
        *escaped,
        *(json.dumps(form)[1:-1] for form in escaped),
        *(form.replace("&", r"\u0026").replace("<", r"\u003c").replace(">", r"\u003e") for form in escaped),
        *(form.replace("${", "$${").replace("%{", "%%{") for form in escaped),
        repr(secret)[1:-1],
        secret.replace("'", "''"),
        secret.replace("'", "'\"'\"'"),
        quote(data),
        quote(data, safe=""),
        quote_plus(data),
        *_base64_forms(data),
        *(line.strip() for line in secret.splitlines() if len(line.strip()) >= _SHORTEST_FRAGMENT),
    }


class Masker:
    def __init__(self) -> None:
        self._forms: set[str] = set()
        self._longest_first: list[str] | None = []
        self._lock = threading.Lock()

    def hide(self, secret: str) -> None:
        if len(secret.strip()) >= SHORTEST_MASKED:
            with self._lock:
                self._forms |= _forms(secret) | _forms(secret.strip())
                self._longest_first = None

    def text(self, text: str) -> str:
        with self._lock:
            if self._longest_first is None:
                self._longest_first = sorted(self._forms, key=len, reverse=True)
            forms = self._longest_first
        if "\x1b" in text:
            text = _ANSI.sub("", text)
        for form in forms:
            if form in text:
                text = text.replace(form, MASK)
        return text

    def value(self, value: Any) -> Any:
        """Mask all the text in a value. Subclasses of `str` are our own enums, and stay whole."""
        if type(value) is str:
            return self.text(value)
        if isinstance(value, dict):
            return {key: self.value(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
        return value


def without_escapes(text: str) -> str:
    """Text without its colour and cursor codes."""
    return _ANSI.sub("", text)


def inert(text: str) -> str:
    """Text that a terminal and a CI runner only show."""
    text = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))
    return _INLINE_COMMAND.sub("# #", _LINE_COMMAND.sub(r"\1: ", text))
