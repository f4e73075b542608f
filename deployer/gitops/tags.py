"""Choosing a tag by semantic version, and refusing one that was moved or would go backwards."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from deployer.errors import Refused
from deployer.state.release import Release

_VERSION = re.compile(r"v?(\d+)\.(\d+)\.(\d+)(?:-([0-9A-Za-z.-]+))?(?:\+[0-9A-Za-z.-]+)?", re.ASCII)
_FROM_THE_VERSION_ON = re.compile(r"(?:\d+\.\d+\.\d.*|[\d.]*)$")
_TO_RETRY = "To deploy it all the same, run the same `deployer watch` with --once --retry"


class Precedence(NamedTuple):
    """Sorts as semver.org orders versions."""

    numbers: tuple[int, ...]
    released: bool
    pre_release: Sequence[tuple[int, int, str]]


@dataclass(frozen=True)
class TagFilter:
    pattern: str
    pre_releases: bool = False

    def precedence(self, tag: str) -> Precedence | None:
        """The version follows the pattern's fixed start, so that `v*` does not take `vendor-9.0.0` for a release."""
        prefix = _FROM_THE_VERSION_ON.sub("", re.split(r"[*?\[]", self.pattern)[0])
        found = _VERSION.fullmatch(tag.removeprefix(prefix)) if fnmatchcase(tag, self.pattern) else None
        if found is None:
            return None
        words = found[4].split(".") if found[4] else []
        pre_release = [(0, int(word), "") if word.isdecimal() else (1, 0, word) for word in words]
        return Precedence(tuple(map(int, found.group(1, 2, 3))), not words, pre_release)

    def highest(self, tags: Iterable[str], remote: str) -> str:
        matching = sorted(tag for tag in tags if fnmatchcase(tag, self.pattern))
        versions = [(version, tag) for tag in matching if (version := self.precedence(tag))]
        if wanted := [(version, tag) for version, tag in versions if version.released or self.pre_releases]:
            return max(wanted)[1]
        cause = f"{remote} has no released version among its tags `{self.pattern}`"
        if versions:
            cause += f". To follow pre-releases such as {max(versions)[1]}, add --pre-releases"
        elif matching:
            cause += f". A version has three numbers, as in v1.2.3, and {matching[-1]} is not one"
        raise Refused("unknown-ref", cause, retryable=True)

    def is_lower(self, tag: str, other: str) -> bool:
        ours, theirs = self.precedence(tag), self.precedence(other)
        return ours is not None and theirs is not None and ours < theirs

    def require_forward(self, tag: str, commit: str, live: Release | None) -> None:
        """`live` is the newest release that stands, of those that were made from a tag."""
        if live is None:
            return
        was, at = live.watched["tag"], live.watched["commit"]
        if tag == was and commit != at:
            cause = f"{tag} was deployed from commit {at[:12]}, and has been moved to {commit[:12]}"
            raise Refused("moved-tag", f"{cause}. Release that as a new version.\n{_TO_RETRY}")
        if self.is_lower(tag, was):
            cause = f"{was} is deployed, and the highest tag is now {tag}"
            raise Refused("older-tag", f"{cause}. Release a higher version, or use `deployer rollback`.\n{_TO_RETRY}")
