"""Stand-ins for variables that were not given, so that a plan can still be located and checked."""

import re
from typing import Any

_MARK = re.compile(r"unset0(\w+?)0unset", re.IGNORECASE)


class Unset(str):
    """Text that can be recognised again after templating and parsing.

    A marker object would not survive those. It is lower-case letters and digits, so that it is valid as any name.
    """

    def __new__(cls, name: str) -> "Unset":
        return super().__new__(cls, f"unset0{name}0unset")

    def __getattr__(self, name: str) -> "Unset":
        if name.startswith(("_", "jinja_", "unsafe_", "alters_")):
            raise AttributeError(name)
        return self

    def __iter__(self) -> Any:
        return iter([self])


def unset_names(value: Any) -> list[str]:
    return list(dict.fromkeys(_MARK.findall(repr(value))))
