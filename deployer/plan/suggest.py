"""Suggestions for a misspelt name."""

from collections.abc import Iterable


def closest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    import difflib

    by_lower_case = {name.lower(): name for name in known}
    matches = difflib.get_close_matches(word[:200].lower(), by_lower_case, 1, cutoff)
    return by_lower_case[matches[0]] if matches else None


def suggest(word: str, known: Iterable[str]) -> str | None:
    names = sorted(known)
    if match := closest(word, names):
        return f"Did you mean `{match}`?"
    return f"Expected one of: {', '.join(names)}" if 0 < len(names) <= 25 else None
