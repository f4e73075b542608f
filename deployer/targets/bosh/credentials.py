"""Taking the credentials out of a manifest before it is saved, and finding them again for a rollback.

Each is replaced by a short digest. A rollback looks for a value with that digest in the places where
credentials rightly are: the manifest that the director holds, and the plan's own files and secrets.
"""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any

from deployer.contracts.values import digest
from deployer.documents import KeyPath, leaves, map_leaves
from deployer.targets.bosh.variables import PLACEHOLDER

_NAMED = re.compile(r"(pass(word|wd|phrase)?|pwd?|secret|token|key|cred(ential)?|salt|auth|dsn)s?$", re.IGNORECASE)
_NAMED_PARENT = re.compile(r"(password|secret|cred|credential)s?$|(token|key)s$", re.IGNORECASE)
_NAMED_WITHIN = re.compile(r"password|passwd|secret|private", re.IGNORECASE)
_URL_PARTS = (
    re.compile(r"://([^/@\s]+)@"),  # a login
    re.compile(r"[?&][\w-]*(?:sig|token|key|secret|pass|cred|auth)[\w-]*=([^&\s]+)", re.IGNORECASE),
    re.compile(r"/(?=[a-z0-9]*[A-Z])(?=[A-Z0-9]*[a-z])([A-Za-z0-9]{20,})"),  # a webhook's token
)
_ASSIGNED = re.compile(r"PRIVATE KEY|(password|passwd|secret|token)\w*[\"']?\s*[=:]", re.IGNORECASE)
_FREE_FORM = {"properties", "cloud_properties", "env", "options"}
_MARK = re.compile(r"\(\(withheld:(\w+)\)\)")
_SHORTEST_UNNAMED = 8
_SHORTEST_RANDOM = 12


@dataclass(frozen=True)
class CredentialDetector:
    """Tells credentials from settings. In doubt it says credential, which at worst makes a rollback ask for it."""

    is_masked: Callable[[str], bool]
    from_files: Collection[Any]  # vars files are where credentials are usually kept
    public: Collection[Any]  # the plan's variables, which the record holds anyway

    def parts(self, keys: tuple[str, ...], value: Any) -> list[Any]:
        """The credentials in one value of a manifest: all of it, some of it, or none."""
        free_form = bool(_FREE_FORM.intersection(keys))
        if free_form and is_plainly_secret(keys, value):
            return [value]
        if not isinstance(value, str) or PLACEHOLDER.fullmatch(value):
            return []
        in_url = _in_url(value)
        if self.is_masked(reduce(lambda rest, part: rest.replace(part, ""), in_url, value)):
            return [value]
        if in_url or not free_form or value in self.public:
            return in_url
        from_file = any(isinstance(v, str) and len(v) >= _SHORTEST_UNNAMED and v in value for v in self.from_files)
        return [value] if from_file or _looks_random(value) else []


def is_plainly_secret(keys: tuple[str, ...], value: Any) -> bool:
    if isinstance(value, bool) or value in (None, "") or PLACEHOLDER.fullmatch(str(value)):
        return False
    if keys and _NAMED.search(keys[-1]):
        return True
    named = any(map(_NAMED_PARENT.search, keys)) or any(map(_NAMED_WITHIN.search, keys[-1:]))
    return isinstance(value, str) and (named or bool(_ASSIGNED.search(value)))


def to_mask(node: Any) -> set[str]:
    """What must not be shown of a manifest or of its variables. Short words would shred the output."""
    found = set()
    for path, value in leaves(node):
        if isinstance(value, str) and is_plainly_secret(_keys(path), value):
            found.add(value)
        found.update(part.rpartition(":")[2] for part in _in_url(value))
    return {value for value in found if len(value) >= _SHORTEST_UNNAMED or not value.isalpha()}


def generated(values: Any) -> set[str]:
    """The values in vars files that look like generated passwords, whatever they are called."""
    texts = (value for _, value in leaves(values) if isinstance(value, str))
    return {text for text in texts if text.isalnum() and _looks_random(text)}


def redact(content: Any, detector: CredentialDetector) -> Any:
    def change(path: KeyPath, value: Any) -> Any:
        for part in detector.parts(_keys(path), value):
            value = _mark(value) if part == value else value.replace(part, _mark(part))
        return value

    return map_leaves(content, change)


def restore(content: Any, credential_sources: Iterable[Any]) -> tuple[Any, list[str]]:
    """The whole manifest, and the keys of the credentials that none of the places has."""
    values = [value for place in credential_sources for _, value in leaves(place)]
    parts = [part for value in values for part in _in_url(value)]
    known = {_mark(value): value for value in (*values, *parts)}
    lacking = []

    def change(path: KeyPath, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if any(found[0] not in known for found in _MARK.finditer(value)):
            lacking.append(".".join(_keys(path)))
            return value
        return known[value] if _MARK.fullmatch(value) else _MARK.sub(lambda found: str(known[found[0]]), value)

    return map_leaves(content, change), list(dict.fromkeys(lacking))


def _in_url(value: Any) -> list[str]:
    patterns = _URL_PARTS if isinstance(value, str) and "://" in value else ()
    return [part for pattern in patterns for part in pattern.findall(value)]


def _looks_random(value: str) -> bool:
    """Long, unbroken and mixed, unlike a sentence, a path, a host name or a version."""
    if len(value) < _SHORTEST_RANDOM or re.search(r"\s|^/|://", value):
        return False
    if re.fullmatch(r"[a-z0-9_-]+(\.[a-z0-9_+-]+)+(:[0-9]+|/[0-9]+)?", value):
        return False
    return bool(re.search(r"[0-9]|[a-z][A-Z]|[a-z]{20}", value))


def _mark(value: Any) -> str:
    return f"((withheld:{digest(value)[:10]}))"


def _keys(path: KeyPath) -> tuple[str, ...]:
    """Without the positions in lists."""
    return tuple(key for key in path if isinstance(key, str))
