"""The director's diff, without the secrets that it does not redact."""

from collections.abc import Sequence

from deployer.report.masking import MASK
from deployer.secret_fields import SecretValues

_SIGNS = {"added": "+", "removed": "-"}


def format_diff(diff: Sequence[tuple[str, str | None]], old: SecretValues, new: SecretValues) -> list[str]:
    """The director redacts only properties and `env`, but a URL or a tag can hold a secret too."""
    if not any(mark in _SIGNS for _, mark in diff):
        return []
    return [f"{_SIGNS.get(mark or '', ' ')} {_masked(text, old if mark == 'removed' else new)}" for text, mark in diff]


def _masked(line: str, secrets: SecretValues) -> str:
    key, colon, value = line.partition(": ")
    if not colon:  # a key of its own, an item of a list, or one line of a longer text
        value = line.lstrip(" -")
        key = line.removesuffix(value)
    return f"{key}{colon}{MASK}" if secrets.hides_joined(value.strip("'\"")) else line
