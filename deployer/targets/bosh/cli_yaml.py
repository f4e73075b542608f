"""YAML as the `bosh` CLI reads it, and written so that the director reads the same."""

import re
from typing import Any, Self

import yaml

from deployer.documents import Document, parse_yaml, typed_scalar
from deployer.errors import Invalid, Refused

_WORDS: dict[str, bool | None] = {
    spelling: meaning
    for words, meaning in (("y yes true on", True), ("n no false off", False), ("~ null", None))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(0x[0-9a-fA-F]{1,16}|0b[01]{1,64}|0[0-7]{0,21}|[1-9][0-9]{0,18})")
_DECIMAL = re.compile(r"[-+]?([0-9]{1,18}\.[0-9]*|\.[0-9]+|[0-9]{1,18}(?=[eE]))([eE][-+]?[0-9]{1,2})?")
_PLAINLY_TEXT = re.compile(r"[A-Za-z][A-Za-z0-9_./-]*|\(\([-/.\w]+\)\)")


class Decimal(float):
    """Remembers how it was typed, because the version 1.10 is not 1.1."""

    typed: str

    def __new__(cls, typed: str | float) -> Self:
        number = super().__new__(cls, typed)
        number.typed = str(typed)
        return number


def read(text: str, file: str) -> Document | None:
    """The file's one document, or None if it is blank."""
    documents = parse_yaml(text, file, _scalar)
    if len(documents) > 1:
        raise Invalid(documents[1].problem((), "a second YAML document starts here; expected one"))
    return documents[0] if documents else None


def read_stored(text: str) -> dict[str, Any]:
    """A manifest or config that the director has accepted."""
    try:
        documents = parse_yaml(text, "", typed_scalar, with_lines=False, repeated_keys=True)
        return dict(documents[0].value) if documents else {}
    except (Invalid, TypeError, ValueError) as error:
        raise Refused("unreadable", f"cannot read the YAML that the director holds ({type(error).__name__})") from None


def write(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)


def _scalar(text: str, plain: bool, tag: str | None) -> Any:
    if (not plain and not tag) or (tag and not tag.endswith((":int", ":float", ":bool", ":null"))):
        return text
    if not text or text in _WORDS:
        return _WORDS.get(text)
    digits = text.replace("_", "") if text[0] != "_" else text
    if _INTEGER.fullmatch(digits):
        return int(digits, 8 if re.fullmatch(r"[-+]?0[0-7]+", digits) else 0)
    return Decimal(digits) if _DECIMAL.fullmatch(digits) else text


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _text(dumper: Any, text: str) -> Any:
    # Ruby reads more as numbers, dates and symbols than Python does, so all but simple words are quoted.
    bare = _PLAINLY_TEXT.fullmatch(text) and text.lower() not in _WORDS
    return dumper.represent_scalar("tag:yaml.org,2002:str", str.__str__(text), style=None if bare else '"')


_Dumper.add_representer(str, _text)
_Dumper.add_multi_representer(str, _text)
_Dumper.add_representer(Decimal, lambda dumper, number: dumper.represent_float(float(number)))
