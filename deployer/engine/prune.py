"""The only prune rule: what the plan owns, that nothing kept needs, and that a fresh look shows unused."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from deployer.contracts.protocols import Prunes
from deployer.contracts.values import Leftover, State, Version
from deployer.engine.step import Step
from deployer.errors import Refused
from deployer.state.record import Record

_MOST_PASSES = 5


class Preview(NamedTuple):
    to_delete: list[str]
    spared: list[str]

    @property
    def lines(self) -> list[str]:
        return [*(f"would prune {label}" for label in self.to_delete), *self.spared]


def kept_versions(record: Record, live: Version | None, keep: int) -> list[Version]:
    """The earlier good versions that stay ready for rollback, with any that was deployed by hand."""
    candidates = []
    for release in record.good:
        candidates.append(release.version)
        if release.previous and release.previous.release is None:
            candidates.append(release.previous.version)
    distinct: dict[str, Version] = {}
    for version in candidates:
        if version and (live is None or version.id != live.id):
            distinct.setdefault(version.id, version)
    return list(distinct.values())[:keep]


def select(
    leftovers: Sequence[Leftover], owned: Collection[str], allows: Callable[[str], bool]
) -> tuple[list[Leftover], list[str]]:
    """What goes, and for the rest that no release needs, why it stays."""
    to_delete, spared = [], []
    for item in leftovers:
        if item.id not in owned or item.gone or item.needed_by_live or (item.needed_by_earlier and not item.active):
            continue
        if item.kept_because:
            spared.append(f"kept {item.label}: {item.kept_because}")
        elif item.guard and not allows(item.guard):
            spared.append(f"kept {item.label}: it holds data. To remove it: --allow {item.guard}")
        else:
            to_delete.append(item)
    return to_delete, spared


def preview(step: Step, live: Version | None) -> Preview:
    """What `prune` would remove, and why the rest stays. With no `live`, after the rendered input is deployed."""
    if not isinstance(step.target, Prunes) or step.spec.options.prune is None:
        return Preview([], [])
    keep = step.spec.options.prune.keep
    leftovers = step.target.leftovers(live, kept_versions(step.record, live, keep))
    owned = step.journal.owned if live else [item.id for item in leftovers]
    to_delete, spared = select(leftovers, owned, step.context.allows)
    return Preview([item.label for item in to_delete], spared)


def prune(step: Step, live: Version | None) -> Iterator[str]:
    """Only for a step whose live version was just verified. Yields each thing once it is removed."""
    target, settings = step.target, step.spec.options.prune
    if not isinstance(target, Prunes) or settings is None or live is None or not step.journal.owned:
        return
    earlier = kept_versions(step.record, live, settings.keep)
    spared: list[str] = []
    for _ in range(_MOST_PASSES):  # removing one thing may free another
        leftovers = target.leftovers(live, earlier)
        to_delete, spared = select(leftovers, step.journal.owned, step.context.allows)
        _disown(step, [item.id for item in leftovers if item.gone])
        if not to_delete:
            break
        _require_still_live(step, live)
        # What runs goes first, and what it may have used only after another look.
        batch = [item for item in to_delete if item.active] or to_delete
        for item in batch:
            step.phase("prune", f"pruning {item.label}")
            target.remove(item)
            yield item.label
        _disown(step, [item.id for item in batch])
    for note in spared:
        step.context.warn(note)


def _require_still_live(step: Step, live: Version) -> None:
    seen = step.target.observe(live)
    if seen.state is not State.HEALTHY:
        raise Refused("unhealthy", f"{live.label} is not healthy now: {seen.summary}")


def _disown(step: Step, ids: Collection[str]) -> None:
    if step.journal.owned.intersection(ids):
        with step.journal.changing() as record:
            record.owned = sorted(set(record.owned).difference(ids))
