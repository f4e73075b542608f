"""Values as literals of other languages, so that a user's text stays text."""

import base64
import json
import re
from typing import Any

# JSON allows these bare; YAML forbids them, or reads them as line breaks.
_UNSAFE_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_JSON_ONLY_ESCAPES = {r"\b": r"\u0008", r"\f": r"\u000c"}


def to_json(value: Any) -> str:
    """JSON that is valid YAML too."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return _UNSAFE_IN_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def to_hcl(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{to_hcl(str(key))} = {to_hcl(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(to_hcl, value)) + "]"
    text = re.sub(r"\\.", lambda found: _JSON_ONLY_ESCAPES.get(found[0], found[0]), to_json(value))
    # An escaped brace cannot open `${` or `%{`, however many signs stand before it.
    return re.sub(r"(?<=[$%])\{", r"\\u007b", text)


def to_base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def to_url_host(host: str) -> str:
    """An IPv6 address goes in brackets."""
    return f"[{host}]" if ":" in host and not host.startswith("[") else host
