"""Telling the secrets among an installed release's values from the rest. Nothing here does I/O."""

import base64
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from deployer.kube.objects.model import Object, dig

_SECRET_NAME = re.compile(
    r"(password|passwd|passphrase|(^|[_.-])(pass|pwd|pw|key)|secret|token|credentials?|salt|dsn"
    r"|(api|access|secret|private|license|signing|encryption|master)[_.-]?key)s?([_.-]?(hash|data|value|base))?$",
    re.IGNORECASE,
)
_REFERENCE = re.compile(r"existing|pullsecret|keyref|tolerations|matchexpressions|secretkeys", re.IGNORECASE)
_SECRET_TEXT = re.compile(
    r"://[^/:@\s]*:[^/\s]+@|PRIVATE KEY-----|(password|secret|token|api_?key)[\"']?\s*[=:]\s*[\"']?[^\s${\"']",
    re.IGNORECASE,
)
_TEMPLATE_SYNTAX = re.compile(r"\{[{%#]")
_SHORTEST_PART = 8
Path = tuple[str, ...]


def split(values: Object, objects: Sequence[Object]) -> tuple[Object, Object, dict[str, str]]:
    """The ordinary values; the others, with templates for their secrets; and the place of each secret, by name.

    A value is a secret by its name, by its shape, or because the chart put it into a Secret and nowhere else.
    """
    hidden = [text for item in objects if item["kind"] == "Secret" for text in contents_of(item)]
    public = json.dumps([item for item in objects if item["kind"] != "Secret"], ensure_ascii=False)
    secrets: dict[str, str] = {}

    def is_secret(path: Path, value: Any) -> bool:
        if isinstance(value, bool) or not isinstance(value, str | int) or value == "":
            return False
        named = _SECRET_NAME.search(path[-1]) and not _REFERENCE.search(".".join(path))
        forms = {value} if isinstance(value, str) else {str(value), as_go_float(value)}
        kept = any(f == content or (len(f) >= _SHORTEST_PART and f in content) for f in forms for content in hidden)
        return bool(named or _SECRET_TEXT.search(str(value))) or (kept and not any(form in public for form in forms))

    def templated(path: Path, value: Any) -> Any:
        if isinstance(value, dict):  # the entry of an `env` list is known by its name
            names = {"value": str(value["name"])} if "name" in value else {}
            return {key: templated((*path, names.get(key) or str(key)), item) for key, item in value.items()}
        if isinstance(value, list):
            return [templated(path, item) for item in value]
        if not is_secret(path, value):
            return _TEMPLATE_SYNTAX.sub(r"{{ '\g<0>' }}", value) if isinstance(value, str) else value
        name = re.sub(r"^(?=\d)|[^a-z0-9]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", "_".join(path)).lower())
        name = f"{name}_{len(secrets)}" if name in secrets else name
        secrets[name] = ".".join(path)
        return f"{{{{ {name} }}}}" if isinstance(value, str) else f"{{{{ {name} | int }}}}"

    def divide(path: Path, mapping: Object) -> tuple[Object, Object]:
        """Helm merges mappings but not lists, so a list with a secret in it stays whole."""
        plain, rest = {}, {}
        for key, value in mapping.items():
            known = len(secrets)
            if isinstance(value, dict) and value:
                plain[key], rest[key] = divide((*path, key), value)
                plain, rest = ({k: v for k, v in part.items() if k != key or v} for part in (plain, rest))
            elif (template := templated((*path, key), value)) and len(secrets) > known:
                rest[key] = template
            else:
                plain[key] = value
        return plain, rest

    return *divide((), values), secrets


def as_go_float(number: int) -> str:
    """As a chart prints an integer that it read from a values file."""
    if abs(number) < 10**6:
        return str(number)
    digits, _, exponent = f"{Decimal(number).normalize():e}".partition("e+")
    return f"{digits}e+{exponent:0>2}"


def contents_of(secret: Object) -> list[str]:
    """Its values, as they are written and decoded."""
    found = [str(value) for section in ("data", "stringData") for value in dig(secret, section, default={}).values()]
    for value in list(found):
        with suppress(ValueError):
            found.append(base64.b64decode(value).decode())
    return found
