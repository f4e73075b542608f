"""Telling a variable that holds a version from one that may name an environment. In doubt it is no version."""

import re
from typing import Any

_COMMIT = r"g?(?=[a-f]*\d)[0-9a-f]{7,64}"
_NUMBER = r"[vr]?\d+(?:[._-]\d+|t\d+z?)*(?:[._-]?(?:alpha|beta|rc|snapshot)[._-]?\d*)?"
_VERSION = rf"(?i)(?<![a-z0-9])(?:{_COMMIT}|{_NUMBER})(?![a-z0-9])(?:[+-]{_COMMIT}\b)?"
_SEMANTIC = r"v?\d+\.\d+\.\d+(?:[+-].+)?"
_VERSION_NAME = (
    r"(?:^|_)(?:v|ver|version|tag|image|digest|sha|commit|ref|rev|revision|build)(?:_(?:id|number|hash|short))?$"
)


def without_version(name: str, value: Any) -> str | None:
    """The value with 0 for the version in it. None unless both the name and the value speak of a version."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    rest, found = re.subn(_VERSION, "0", str(value))
    bare_release = name.rpartition("_")[2] == "release" and rest == "0"  # `shop-2` may be a Helm release's name
    is_version = re.search(_VERSION_NAME, name) or bare_release or re.fullmatch(_SEMANTIC, str(value))
    return rest if found and is_version else None


def is_other_version(name: str, one: Any, other: Any) -> bool:
    """As `1.4` and `1.5` are, and `staging-4` and `production-3` are not."""
    return (rest := without_version(name, one)) is not None and rest == without_version(name, other)
