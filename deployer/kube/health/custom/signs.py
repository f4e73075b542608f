"""One piece of evidence in a status, and the parts of a status that hold such evidence."""

from collections.abc import Iterator
from dataclasses import dataclass

from deployer.kube.health.custom.words import Meaning, split, vocabulary
from deployer.kube.objects.model import Object, dig

# Parts that describe the past, or that copy what another system says of itself.
_NOT_CURRENT = vocabulary("history histories previous prev past old events log logs transitions provider spec template")
_DEEPEST = 4


@dataclass(frozen=True)
class Sign:
    meaning: Meaning
    text: str
    overall: bool = False  # it is about the whole object
    weak: bool = False  # good news about the whole object overrules it
    generation: int | None = None  # the generation that it says it describes
    final: bool = False  # the controller has given up


def observed_generation(report: object) -> int | None:
    """Some controllers write it as text, some write a hash, and some leave a zero where they mean nothing."""
    text = str(dig(report, "observedGeneration"))
    return int(text) or None if text.removeprefix("-").isdecimal() else None


def parts(status: Object, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Object]]:
    """The status and the mappings inside it, each with the keys that lead to it. Conditions are left out."""
    yield path, status
    if len(path) < _DEEPEST:
        for key, value in status.items():
            if not holds_conditions(key) and _NOT_CURRENT.isdisjoint(split(key)):
                for inner in value if isinstance(value, list) else [value]:
                    if isinstance(inner, dict):
                        yield from parts(inner, (*path, key))


def holds_conditions(key: str) -> bool:
    return key.lower().endswith(("conditions", "condition"))
