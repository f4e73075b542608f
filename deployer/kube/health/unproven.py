"""The lines that name what could not be verified."""

from collections import defaultdict
from collections.abc import Mapping

from deployer.kube.objects.model import Ref
from deployer.messages import join_names

_MOST_NAMED = 3


def by_kind(reasons: Mapping[Ref, str]) -> list[str]:
    """One line for all the objects of a kind that share a reason, since a chart may hold dozens."""
    groups: dict[tuple[object, str], list[Ref]] = defaultdict(list)
    for ref, reason in reasons.items():
        groups[ref.type, reason].append(ref)
    return [f"{_subject(refs)}: {reason}" for (_, reason), refs in groups.items()]


def _subject(refs: list[Ref]) -> str:
    if len(refs) == 1:
        return str(refs[0])
    return f"each of {len(refs)} {refs[0].kind} objects ({join_names([ref.name for ref in refs], _MOST_NAMED)})"
