"""Keeps secrets, and anything that a terminal or CI runner would obey, out of the output."""

import base64
import json
import re
import threading
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from urllib.parse import quote, quote_plus

from deployer.documents import leaves
from deployer.quoting import to_hcl, to_json

MASK = "***"
# Anything shorter is masked only as a whole word, or every "1" and "on" inside another would go too.
SHORTEST_MASKED = 4
_SHORTEST_FRAGMENT = 8
_LONGEST_ENCODED = 2 * 1024 * 1024
_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9_.-]+")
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
    lines = {line.strip() for line in secret.splitlines() if len(line.strip()) >= _SHORTEST_FRAGMENT}
    if len(secret) > _LONGEST_ENCODED:
        return {secret, *lines}
    data = secret.encode(errors="replace")
    encoded = _base64_forms(data)
    recoded = {data.hex(), *encoded, *(quote(form, safe="") for form in encoded)}
    if _NEVER_ESCAPED.fullmatch(secret):  # as most tokens are
        return {secret, *recoded}
    import html

    escaped = {json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1], to_json(secret)[1:-1]}
    for_html = {form.replace("&", r"\u0026").replace("<", r"\u003c").replace(">", r"\u003e") for form in escaped}
    in_url = {quote(data), quote(data, safe=""), quote(data, safe="!'()*"), quote_plus(data)}
    in_url.add(quote(data, safe="!#$%&'()*+,/:;=?@[]"))  # only what cannot stand in a URL at all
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
        *in_url,
        *(_PERCENT.sub(lambda found: found[0].lower(), form) for form in in_url),
        *recoded,
        *lines,
    }


class _Form(NamedTuple):
    text: str
    shown: int = 0  # how many characters at its start only say where the secret stands
    whole_word: bool = False

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        at = text.find(self.text)
        while at >= 0:
            end = at + len(self.text)
            if not self.whole_word or not (_within_word(text, at) or _within_word(text, end)):
                yield at + self.shown, end
            at = text.find(self.text, at + 1)


def _within_word(text: str, at: int) -> bool:
    return 0 < at < len(text) and text[at - 1 : at + 1].isalnum()


class Masker:
    def __init__(self) -> None:
        self._secrets: set[str] = set()
        self._forms: dict[str, set[_Form]] = {}  # by their first characters
        self._short_forms: set[_Form] = set()
        self._marked: set[str] = set()
        self._lock = threading.Lock()

    def hide(self, secret: str) -> None:
        """Mask it wherever it stands, also encoded or escaped. One that is too short for that is passed over."""
        if len(secret.strip()) >= SHORTEST_MASKED and secret not in self._secrets:
            self._add(_Form(form) for one in {secret, secret.strip()} for form in _forms(one))
            self._secrets.add(secret)

    def hide_short(self, secret: str) -> None:
        """Mask a secret that is too short for `hide` wherever it is a whole word."""
        if 0 < len(word := secret.strip()) < SHORTEST_MASKED:
            forms = {form for one in {secret, word} for form in _forms(one) if len(form) >= SHORTEST_MASKED}
            self._add(_Form(form, whole_word=True) for form in {word, to_json(word)[1:-1], *forms})

    def hide_word(self, word: str, after: str) -> None:
        """Mask it only where it follows this text."""
        if word:
            self._add([_Form(after + word, len(after), whole_word=True)])

    def mark(self, value: str) -> None:
        """Count a field that has exactly this value as secret, without masking the same word in messages."""
        if value:
            self._marked.add(value)

    def is_marked(self, value: str) -> bool:
        """Whether it counts as secret although masking leaves it as it is."""
        return value in self._marked and not self.spans(value)

    def _add(self, forms: Iterable[_Form]) -> None:
        with self._lock:
            for form in forms:
                if len(form.text) < SHORTEST_MASKED:
                    self._short_forms.add(form)
                else:
                    self._forms.setdefault(form.text[:SHORTEST_MASKED], set()).add(form)

    def is_secret(self, value: Any) -> bool:
        """Whether any scalar of a JSON value is a secret, or has one in it."""
        texts = (str(leaf) for _, leaf in leaves(value) if leaf is not None and not isinstance(leaf, bool))
        return any(text in self._marked or self.spans(text) for text in texts)

    def text(self, text: str) -> str:
        if "\x1b" in text:  # a colour code may sit inside a secret, or be part of one
            text = without_escapes(MASK.join(self.visible(text)))
        return MASK.join(self.visible(text))

    def visible(self, text: str) -> list[str]:
        """What stands before, between and after the secrets in a text."""
        edges = [0, *(edge for span in self.spans(text) for edge in span), len(text)]
        return [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Where the secrets are. Those that overlap count as one, so that no part of either shows."""
        with self._lock:
            if len(self._forms) < len(text):
                starts = {start for start in self._forms if start in text}
            else:  # thousands of secrets, and as many short lines
                starts = self._forms.keys() & {text[at : at + SHORTEST_MASKED] for at in range(len(text))}
            forms = [*(form for start in starts for form in self._forms[start]), *self._short_forms]
        merged: list[tuple[int, int]] = []
        for start, end in sorted(span for form in forms if form.text in text for span in form.spans(text)):
            if merged and start < merged[-1][1]:
                merged[-1] = merged[-1][0], max(merged[-1][1], end)
            else:
                merged.append((start, end))
        return merged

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
