"""Finding what was made from a secret: do the same work with a stand-in for it, and hide whatever differs."""

import base64
import re
import string
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from deployer.documents import leaves, map_leaves
from deployer.errors import Invalid, Refused, Unreachable
from deployer.fields import as_text
from deployer.quoting import to_base64
from deployer.report.masking import SHORTEST_MASKED, Masker

T = TypeVar("T")
R = TypeVar("R")

# A character is swapped within its class, so that a number stays one, and so does hex.
_CLASSES = ("123456789", "abcdef", "ABCDEF", string.ascii_lowercase[6:], string.ascii_uppercase[6:])
_CHARACTER = re.compile(r"\\u[0-9a-fA-F]{4}|\\.|%[0-9A-F]{2}|[^\W_]")
_WORDS = re.compile(r"\s+|\S+")
_KEYWORD = re.compile(r"[A-Za-z]{1,16}|[\d.]{1,6}[A-Za-z]{0,2}")  # such as ClusterIP, 8080, 30s or 512Mi
_NEVER_SECRET = ("true", "false", "null")


def same_shape(secret: str) -> str:
    """Other letters and digits between the same punctuation, so that what parsed the secret parses this too."""
    with suppress(ValueError):
        if len(secret) >= 8 and (decoded := base64.b64decode(secret, validate=True).decode()).isprintable():
            return to_base64(same_shape(decoded))
    swapped = _CHARACTER.sub(_swap, secret)
    return swapped if swapped != secret else other_shape(secret)


def other_shape(secret: str) -> str:
    """Another length and no punctuation, which shows the uses of a secret that `same_shape` cannot."""
    return re.sub(r"\S", lambda found: _other(found, string.ascii_lowercase), secret) + "q"


def _swap(found: re.Match[str]) -> str:
    if len(found[0]) > 1:  # an escape
        return found[0]
    return _other(found, next((pool for pool in _CLASSES if found[0] in pool), "123" if found[0] == "0" else "xyz"))


def _other(found: re.Match[str], pool: str) -> str:
    at = (found.start() * 7 + 2) % len(pool)
    return pool[at] if pool[at].lower() != found[0].lower() else pool[at - 1]


def with_stand_ins(value: Any, masker: Masker, change: Callable[[str], str] = same_shape) -> Any:
    """A JSON value in which `change` has replaced each secret that the masker knows."""

    def replaced(leaf: Any) -> Any:
        if not masker.is_secret(leaf):
            return leaf
        if not isinstance(leaf, str):
            return type(leaf)(re.sub(r"\d", _swap, str(leaf)))
        spans = masker.spans(leaf) or [(0, len(leaf))]
        ends = [0, *(end for _, end in spans)]
        parts = (leaf[done:start] + change(leaf[start:end]) for done, (start, end) in zip(ends, spans, strict=False))
        return "".join(parts) + leaf[ends[-1] :]

    return map_leaves(value, lambda _, leaf: replaced(leaf))


def derive(masker: Masker, given: T, work: Callable[[T], R], view: Callable[[R], Any] = lambda made: made) -> R:
    """`work(given)`, after hiding what it makes of the secrets in `given`. `view` gives its result as a JSON value.

    For work that a platform does, such as rendering a chart. It must change nothing, since it is done again.
    """
    first = with_stand_ins(given, masker)
    if first == given:
        return work(given)
    # A secret file also holds ordinary settings, for which a platform may accept nothing else.
    second = with_stand_ins(given, masker, lambda text: text if _KEYWORD.fullmatch(text) else same_shape(text))
    try:
        made = work(given)
    except (Invalid, Refused) as error:
        if not isinstance(error, Unreachable):
            _hide_in_error(masker, error, lambda: work(first))
        raise
    other = None
    for stand_in in (first, second) if second not in (first, given) else (first,):
        try:
            other = view(work(stand_in))
            break
        except Unreachable:
            raise
        except (Invalid, Refused):
            continue
    hide_in_values(masker, view(made), other, "\0".join(masker.text(str(leaf)) for _, leaf in leaves(given)))
    return made


def _hide_in_error(masker: Masker, error: Invalid | Refused, again: Callable[[], object]) -> None:
    try:
        again()
    except (Invalid, Refused) as other:
        if len(error.cause.split()) == len(other.cause.split()):  # else it failed for another reason
            hide_in_text(masker, error.cause, other.cause)


def hide_in_values(masker: Masker, real: Any, other: Any, source: str = "") -> None:
    """Hide what one JSON value has and the other lacks.

    A value with no counterpart is taken for a secret, unless `source`, the public part of the input, has it.
    """
    ours, theirs = _by_field(real), _by_field(other)
    public = {text for texts in theirs.values() for text in texts}
    pairs: list[tuple[str, str | None]] = []
    for field, texts in ours.items():
        partners = theirs.get(field, [])
        if len(partners) == len(texts):
            same = set(partners)
            pairs += [(text, partner) for text, partner in zip(texts, partners, strict=True) if text not in same]
        else:
            pairs += [(text, None) for text in texts if text not in public and not _is_in(text, source)]
    # Short ones first, since they may be all that is secret in a longer one.
    for text, partner in sorted(pairs, key=lambda pair: len(pair[0])):
        if partner is not None or "\n" in text.strip():
            hide_in_text(masker, text, partner or "")
        elif not (_KEYWORD.fullmatch(text) or masker.spans(text)):
            masker.hide(text)
        masker.mark(text)  # enough for a plain word, which must not vanish from every message


def _is_in(text: str, source: str) -> bool:
    return len(text) >= SHORTEST_MASKED and text in source


def _by_field(value: Any) -> dict[tuple[str, ...], list[str]]:
    found = defaultdict(list)
    for path, leaf in leaves(value):
        if leaf is not None and not isinstance(leaf, bool):
            found[tuple(key for key in path if isinstance(key, str))].append(str(as_text(leaf)))
    return found


def hide_in_text(
    masker: Masker,
    real: str,
    other: str,
    is_public: Callable[[str], bool] = lambda _: False,
    short: Callable[[str], None] | None = None,
) -> None:
    """Hide the words that one text has and the other lacks. `short` gets a short piece that stands alone."""
    lines = real.split("\n")
    pieces: list[tuple[int, str, str]] = []
    for number, partner in _changed_lines(lines, other.split("\n")):
        if is_public((line := lines[number]).strip()):
            continue
        if not _is_covered(masker, line, partner, other):
            pieces.append((number, *_differing_words(line, partner or "")))
        for start, end in masker.spans(line):  # an escaped secret is a value now, which may be escaped again
            masker.hide(line[start:end])
    for _, before, piece in pieces:
        if piece.lower() in _NEVER_SECRET or is_public(piece):
            continue
        if len(piece) >= SHORTEST_MASKED:
            masker.hide(piece)
        elif before.strip():
            masker.hide_word(piece, after=before.lstrip())
        elif short and not masker.is_secret(piece) and (len(lines) == 1 or any(map(str.isalnum, piece))):
            short(piece)
    # Lines that are too short to be masked one by one are masked together.
    tiny = [number for number, _, piece in pieces if len(piece) < SHORTEST_MASKED]
    if len(tiny) > 1 and len(pieces) == pieces[-1][0] - pieces[0][0] + 1:
        masker.hide("\n".join(lines[pieces[0][0] : pieces[-1][0] + 1]))


def _changed_lines(lines: Sequence[str], others: Sequence[str]) -> Iterator[tuple[int, str | None]]:
    """Each one's number, and the line that has its place in the other text, if that can be told."""
    if len(lines) == len(others):
        yield from ((number, other) for number, other in enumerate(others) if other != lines[number])
    else:
        known = set(others)
        yield from ((number, None) for number, line in enumerate(lines) if line not in known)


def _is_covered(masker: Masker, line: str, partner: str | None, other: str) -> bool:
    """Whether all that differs in the line is masked already."""
    visible = masker.visible(line)
    if len(visible) == 1:
        return not line.strip()
    if partner is None:
        return all(part in other for part in visible)
    return partner.startswith(visible[0]) and partner.endswith(visible[-1]) and all(v in partner for v in visible)


def _differing_words(line: str, partner: str) -> tuple[str, str]:
    """What comes before the first word that differs, and the words from it to the last that does."""
    words, others = _WORDS.findall(line), _WORDS.findall(partner)
    start = _common(words, others)
    end = len(words) - _common(words[start:][::-1], others[start:][::-1])
    piece = "".join(words[start:end])
    return "".join(words[:start]) + piece[: len(piece) - len(piece.lstrip())], piece.strip()


def _common(one: Sequence[str], other: Sequence[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (ours, theirs) in pairs if ours != theirs), min(len(one), len(other)))
