"""Phrases that many messages share: a suggestion for a misspelt name, and a shortened list."""

from collections.abc import Iterable, Sequence


def closest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    import difflib

    by_lower_case = {name.lower(): name for name in known}
    matches = difflib.get_close_matches(word[:200].lower(), by_lower_case, 1, cutoff)
    return by_lower_case[matches[0]] if matches else None


def did_you_mean(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    match = closest(word, known, cutoff)
    return f"Did you mean `{match}`?" if match else None


def suggest(word: str, known: Iterable[str]) -> str | None:
    """The closest name, or else all of them if they are few."""
    names = sorted(known)
    listed = f"Expected one of: {', '.join(names)}" if 0 < len(names) <= 25 else None
    return did_you_mean(word, names) or listed


def join_names(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
