"""The only prune rule: what the plan owns, that nothing kept needs, and that a fresh look shows unused."""

from collections.abc import Callable, Collection, Sequence

from deployer.contracts.protocols import Prunes
from deployer.contracts.values import Leftover, State, Version
from deployer.engine.record import Record
from deployer.engine.step import StepRun
from deployer.errors import Refused

_MOST_PASSES = 5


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
    doomed, spared = [], []
    for item in leftovers:
        if item.id not in owned or item.gone or item.needed_by_live or (item.needed_by_earlier and not item.active):
            continue
        if item.kept_because:
            spared.append(f"kept {item.label}: {item.kept_because}")
        elif item.guard and not allows(item.guard):
            spared.append(f"kept {item.label}: it holds data. To remove it: --allow {item.guard}")
        else:
            doomed.append(item)
    return doomed, spared


def preview(step: StepRun, live: Version | None) -> list[str]:
    """What `prune` would do, for a dry run. With no `live`, after the rendered input is deployed."""
    if not isinstance(step.target, Prunes) or step.spec.options.prune is None:
        return []
    earlier = kept_versions(step.journal.record, live, step.spec.options.prune.keep)
    doomed, spared = select(step.target.leftovers(live, earlier), step.journal.owned, step.context.allows)
    step.result.details["would_prune"] = [item.label for item in doomed]
    return [f"would prune {item.label}" for item in doomed] + spared


def prune(step: StepRun) -> None:
    """Only for a step whose live version was just verified."""
    target, live, settings = step.target, step.version, step.spec.options.prune
    if not isinstance(target, Prunes) or settings is None or live is None or not step.journal.owned:
        return
    earlier = kept_versions(step.journal.record, live, settings.keep)
    spared: list[str] = []
    for _ in range(_MOST_PASSES):  # removing one thing may free another
        leftovers = target.leftovers(live, earlier)
        doomed, spared = select(leftovers, step.journal.owned, step.context.allows)
        _disown(step, [item.id for item in leftovers if item.gone])
        if not doomed:
            break
        _require_still_live(step, live)
        # What runs goes first, and what it may have used only after another look.
        batch = [item for item in doomed if item.active] or doomed
        for item in batch:
            step.phase("prune", f"pruning {item.label}")
            target.remove(item)
            step.result.pruned.append(item.label)
        _disown(step, [item.id for item in batch])
    for note in spared:
        step.context.warn(note)


def _require_still_live(step: StepRun, live: Version) -> None:
    seen = step.target.observe(live)
    if seen.state is not State.HEALTHY:
        raise Refused("unhealthy", f"{live.label} is not healthy now: {seen.summary}")


def _disown(step: StepRun, ids: Collection[str]) -> None:
    if step.journal.owned.intersection(ids):
        with step.journal.changing() as record:
            record.owned = sorted(set(record.owned).difference(ids))
