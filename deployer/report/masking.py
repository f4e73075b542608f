"""Keeps secrets, and anything that a terminal or CI runner would obey, out of the output."""

import base64
import html
import json
import re
import threading
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, quote_plus

from deployer.quoting import to_hcl, to_json

MASK = "***"
# Masking every "1" or "on" would shred the output, and show where the secret is.
SHORTEST_MASKED = 4
_SHORTEST_FRAGMENT = 8
_PERCENT = re.compile("%[0-9A-F]{2}")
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
        if shift == 0:  # `base64` and PEM wrap their lines, and output is masked a line at a time
            forms |= {inner[at : at + width] for width in (64, 76) for at in range(0, len(inner) - 7, width)}
    return forms | {form.replace("+", "-").replace("/", "_") for form in forms}


def _forms(secret: str) -> set[str]:
    data = secret.encode(errors="replace")
    escaped = {json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1], to_json(secret)[1:-1]}
    for_html = {form.replace("&", r"\u0026").replace("<", r"\u003c").replace(">", r"\u003e") for form in escaped}
    in_url = {quote(data), quote(data, safe=""), quote(data, safe="!'()*"), quote_plus(data)}
    in_url.add(quote(data, safe="!#$%&'()*+,/:;=?@[]"))  # only what cannot stand in a URL at all
    encoded = _base64_forms(data)
    return {
        secret,
        *escaped,
        *for_html,
        *(json.dumps(form)[1:-1] for form in escaped),
        *(form.replace("'", r"\u0027") for form in for_html),
        *(form.replace("/", r"\/") for form in escaped),
        *(form.replace("${", "$${").replace("%{", "%%{") for form in escaped),
        to_hcl(secret)[1:-1],
        repr(secret)[1:-1],
        repr(secret + '"')[1:-2],  # inside a longer string, which has both kinds of quote
        repr(data)[2:-1],
        html.escape(secret),
        html.escape(secret).replace("&#x27;", "&#39;").replace("&quot;", "&#34;"),
        secret.replace("'", "''"),
        secret.replace("'", "'\"'\"'"),
        secret.replace("'", "'\\''"),
        data.hex(),
        *in_url,
        *(_PERCENT.sub(lambda found: found[0].lower(), form) for form in in_url),
        *encoded,
        *(quote(form, safe="") for form in encoded),
        *(line.strip() for line in secret.splitlines() if len(line.strip()) >= _SHORTEST_FRAGMENT),
    }


def _spans(text: str, form: str) -> Iterator[tuple[int, int]]:
    at = text.find(form)
    while at >= 0:
        yield at, at + len(form)
        at = text.find(form, at + 1)


class Masker:
    def __init__(self) -> None:
        self._secrets: set[str] = set()
        self._forms: dict[str, set[str]] = {}  # by their first characters
        self._lock = threading.Lock()

    def hide(self, secret: str) -> None:
        with self._lock:
            if len(secret.strip()) >= SHORTEST_MASKED and secret not in self._secrets:
                self._secrets.add(secret)
                for form in (form for one in {secret, secret.strip()} for form in _forms(one)):
                    self._forms.setdefault(form[:SHORTEST_MASKED], set()).add(form)

    def text(self, text: str) -> str:
        """Secrets that overlap are masked as one, so that no part of either shows."""
        if "\x1b" in text:
            text = without_escapes(self._masked(text))  # a colour code may sit inside a secret, or be part of one
        return self._masked(text)

    def _masked(self, text: str) -> str:
        with self._lock:
            if len(self._forms) < len(text):
                starts = {start for start in self._forms if start in text}
            else:  # thousands of secrets, and as many short lines
                starts = self._forms.keys() & {text[at : at + SHORTEST_MASKED] for at in range(len(text))}
            found = [form for start in starts for form in self._forms[start] if form in text]
        parts, done = [], 0
        for start, end in sorted(span for form in found for span in _spans(text, form)):
            if start >= done:
                parts += [text[done:start], MASK]
            done = max(done, end)
        return "".join([*parts, text[done:]])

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
