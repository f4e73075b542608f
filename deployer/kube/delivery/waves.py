"""Applying a bundle in order: phase by phase, and wave by wave. Each is healthy before the next starts."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from deployer.errors import Failed
from deployer.kube.delivery.applier import Applier
from deployer.kube.delivery.hooks import Hooks
from deployer.kube.kinds import jobs
from deployer.kube.kinds.base import Action, Change
from deployer.kube.kinds.definitions import DEFINITION, defined_type
from deployer.kube.objects.model import Object, Ref
from deployer.kube.objects.order import Event, Phase, Position, position_of
from deployer.kube.objects.references import CONFIG, needs
from deployer.kube.objects.traits import has_lasting_pods, is_active, is_one_off, tier


@dataclass
class Wave:
    changes: list[Change] = field(default_factory=list)
    hooks: list[Object] = field(default_factory=list)

    @property
    def is_due(self) -> bool:
        return bool(self.hooks) or any(change.action is not Action.NONE for change in self.changes)


def schedule(changes: Sequence[Change], hooks: Sequence[tuple[Object, Phase]]) -> dict[Position, Wave]:
    """In order. A definition, or config or a namespace that is new, comes no later than what cannot do without it.

    So does changed config, for the workloads that restart to read it.
    """
    positions = {change.ref: position_of(change.manifest) for change in changes}
    placed = [(manifest, position_of(manifest, phase)) for manifest, phase in hooks]
    if len({*positions.values(), *(position for _, position in placed)}) > 1:
        _bring_forward(changes, placed, positions)
    waves: dict[Position, Wave] = defaultdict(Wave)
    for change in changes:
        waves[positions[change.ref]].changes.append(change)
    for manifest, position in placed:
        waves[position].hooks.append(manifest)
    return dict(sorted(waves.items()))


def apply(applier: Applier, changes: Sequence[Change], event: Event, phases: Collection[Phase] = tuple(Phase)) -> None:
    """The changes, and the bundle's hooks for those phases of the event. The last wave is the caller's to wait for."""
    hooks, resources = Hooks(applier), [change for change in changes if not change.hook]
    due = [(manifest, phase) for manifest, phase in hooks.due(event, {c.ref for c in resources}) if phase in phases]
    waves = list(schedule(resources, due).items())
    for number, (position, wave) in enumerate(waves):
        if len(waves) > 1 and wave.is_due:
            applier.context.say(f"applying {_title(position, wave, event)}")
        live = applier.cluster.fetch(wave.hooks)
        running = [hooks.plan(manifest, live.get(Ref.of(manifest)), event, position.phase) for manifest in wave.hooks]
        applier.apply([*wave.changes, *running])
        hooks.started(running)
        if running or any(later.is_due for _, later in waves[number + 1 :]):
            _await(applier, wave)
        hooks.succeeded(running)


def _await(applier: Applier, wave: Wave) -> None:
    """Going back, a wave that stays sick must not keep the later ones from being restored."""
    journal, lenient = applier.context.journal, applier.backwards and not wave.hooks
    watched = [c.manifest for c in wave.changes if not applier.backwards or c.action is not Action.NONE]
    awaited = [manifest for manifest in watched if not is_one_off(manifest) or jobs.is_awaited(manifest, journal)]
    try:
        if judged := list(filter(applier.monitor.judges, [*awaited, *wave.hooks])):
            applier.await_healthy(judged)
    except Failed as failure:
        if not lenient:
            raise
        applier.context.say(f"going on with the rollback, although {failure.cause}")


def _bring_forward(
    changes: Sequence[Change], hooks: Sequence[tuple[Object, Position]], positions: dict[Ref, Position]
) -> None:
    definitions = {defined_type(change.manifest): change.ref for change in changes if change.ref.type == DEFINITION}
    new = {change.ref for change in changes if change.live is None and not is_active(change.ref)}
    config = {change.ref for change in changes if change.ref.type in CONFIG and change.action is not Action.NONE}

    def bring(manifest: Object, position: Position, movable: set[Ref]) -> None:
        for ref in {*(needs(manifest) & movable), *filter(None, [definitions.get(Ref.of(manifest).type)])}:
            positions[ref] = min(positions[ref], position)

    for manifest, position in hooks:
        bring(manifest, position, new)
    for change in sorted(changes, key=lambda change: -tier(change.ref)):
        restarts = change.action is not Action.NONE and has_lasting_pods(change.manifest)
        bring(change.manifest, positions[change.ref], new | config if restarts else new)


def _title(position: Position, wave: Wave, event: Event) -> str:
    if position.phase is Phase.MAIN:
        return f"wave {position.wave}"
    names = ", ".join(str(Ref.of(manifest)) for manifest in (*(c.manifest for c in wave.changes), *wave.hooks))
    return f"{position.phase.name.lower()}-{event}: {names}"
