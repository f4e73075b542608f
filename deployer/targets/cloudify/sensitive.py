"""Inputs and runtime properties can hold secrets that no plan declared. Their names or shapes give them away."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from deployer.documents import leaves

_SECRET_NAME = re.compile(
    r"(password|passwd|passphrase|(^|[_-])(pass|pwd)|secret|token|credentials?|(api|access|secret|private)[_-]?key)"
    r"([_-](hash|content|data|value))?$",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/\s]+)@")
_IDENTIFIER_NAME = re.compile(r"(^|[_-])(id|arn|uuid|name|ip|host|hostname|address|zone|region)$|[a-z]Id$")
_SHORTEST_SECRET = 6  # masking `admin` or `true` everywhere would shred the output


def _leaves(values: Mapping[str, Any]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """With the keys that lead to each. A `get_secret` is left out: it holds only the secret's name."""
    for path, value in leaves(dict(values)):
        if "get_secret" not in path:
            yield tuple(key for key in path if isinstance(key, str)), value


def _secret_parts(values: Mapping[str, Any]) -> Iterator[Any]:
    for path, value in _leaves(values):
        names = path[-2:] if path[-1] in ("value", "content") else path[-1:]
        if any(map(_SECRET_NAME.search, names)) or "PRIVATE KEY-----" in str(value):
            yield value
        else:
            yield from _URL_PASSWORD.findall(str(value))


def is_secret(name: str, value: Any) -> bool:
    return bool(list(_secret_parts({name: value})))


def secrets_in(values: Mapping[str, Any]) -> list[str]:
    return [value for value in _secret_parts(values) if isinstance(value, str) and len(value) >= _SHORTEST_SECRET]


def identifiers_in(properties: Mapping[str, Any]) -> str:
    """The runtime properties by which someone can find the real resource."""
    found = [
        f"{'.'.join(path)}={str(value)[:120]}"
        for path, value in sorted(_leaves(properties), key=lambda leaf: len(leaf[0]))
        if value and _IDENTIFIER_NAME.search(path[-1]) and not any(map(_SECRET_NAME.search, path))
    ]
    return ", ".join(found[:8])
