"""When an object is applied, by its annotations: ours, Argo CD's and Helm's. Nothing here does I/O."""

import re
from enum import IntEnum, StrEnum
from typing import NamedTuple

from deployer.kube.objects.model import Object, Ref, annotation, dig, is_built_in
from deployer.kube.objects.traits import is_one_off

WAVE = "deployer/wave"
_SYNC_WAVE, _WEIGHT = "argocd.argoproj.io/sync-wave", "helm.sh/hook-weight"
_ARGO_HOOK, _HELM_HOOK = "argocd.argoproj.io/hook", "helm.sh/hook"
_POLICIES = ("argocd.argoproj.io/hook-delete-policy", "helm.sh/hook-delete-policy")
_NUMBER = re.compile(r"\s*[-+]?[0-9]{1,18}\s*")


class Event(StrEnum):
    INSTALL = "install"
    UPGRADE = "upgrade"
    ROLLBACK = "rollback"
    DELETE = "delete"
    FAILURE = "failure"


class Phase(IntEnum):
    PRE = -1
    MAIN = 0
    POST = 1


class Position(NamedTuple):
    """Objects of equal position are applied together, and are healthy before the next."""

    phase: Phase
    wave: int
    turn: str = ""  # Helm runs hooks of equal weight one at a time, by name


_DEPLOYS = (Event.INSTALL, Event.UPGRADE)
_Moments = set[tuple[Event, Phase]]
_MOMENTS: dict[str, dict[str, _Moments]] = {
    _ARGO_HOOK: {
        "PreSync": {(event, Phase.PRE) for event in _DEPLOYS},
        "Sync": {(event, Phase.MAIN) for event in _DEPLOYS},
        "PostSync": {(event, Phase.POST) for event in _DEPLOYS},
        "SyncFail": {(Event.FAILURE, Phase.POST)},
        "PreDelete": {(Event.DELETE, Phase.PRE)},
        "PostDelete": {(Event.DELETE, Phase.POST)},
        "Skip": set(),
    },
    _HELM_HOOK: {
        **{
            f"{phase.name.lower()}-{event}": {(event, phase)}
            for event in (*_DEPLOYS, Event.ROLLBACK, Event.DELETE)
            for phase in (Phase.PRE, Phase.POST)
        },
        "crd-install": {(event, Phase.PRE) for event in _DEPLOYS},
        **{name: set() for name in ("test", "test-success", "test-failure")},
    },
}


class Hook(NamedTuple):
    name: str  # as it is written, such as `pre-install,pre-upgrade`
    moments: _Moments  # empty for a test, and for what is to be skipped
    by_helm: bool
    deleted_on_success: bool
    deleted_on_failure: bool

    def phases(self, event: Event) -> list[Phase]:
        return sorted(phase for when, phase in self.moments if when is event)


def hook_of(manifest: Object) -> Hook | None:
    """Where it has both annotations, Argo CD's counts."""
    key = _hook_key(manifest)
    if key is None:
        return None
    names = _hook_names(manifest, key)
    policies = {word.lower().replace("-", "") for policy in _POLICIES for word in _words(manifest, policy)}
    moments = set().union(*(_MOMENTS[key].get(name, ()) for name in names))
    return Hook(",".join(names), moments, key == _HELM_HOOK, "hooksucceeded" in policies, "hookfailed" in policies)


def is_resource(manifest: Object) -> bool:
    """It is part of what runs, and so is watched and rolled back. So is a hook that every deploy leaves in place."""
    hook = hook_of(manifest)
    if hook is None:
        return True
    may_be_work = is_one_off(manifest) or not is_built_in(Ref.of(manifest).group)
    lasts = not (may_be_work or hook.deleted_on_success or dig(manifest, "metadata", "generateName"))
    return lasts and all(map(hook.phases, _DEPLOYS))


def is_skipped(manifest: Object) -> bool:
    hook = hook_of(manifest)
    return hook is not None and not hook.moments


def is_applied_at(manifest: Object, event: Event) -> bool:
    hook = hook_of(manifest)
    return hook is None or bool(hook.phases(event))


def position_of(manifest: Object, phase: Phase | None = None) -> Position:
    """With no `phase`, the first in which a deploy applies it."""
    hook = hook_of(manifest)
    given = (annotation(manifest, key) for key in (WAVE, _SYNC_WAVE, *([_WEIGHT] if hook else [])))
    wave = next((int(text) for text in given if text and _NUMBER.fullmatch(text)), 0)
    if hook is None:
        return Position(Phase.MAIN, wave)
    if phase is None:
        phase = min((phase for event in _DEPLOYS for phase in hook.phases(event)), default=Phase.MAIN)
    return Position(phase, wave, str(manifest["metadata"]["name"]) if hook.by_helm and is_one_off(manifest) else "")


def annotations_of(manifest: Object) -> dict[str, str]:
    """Those that say when it is applied, for a copy of it."""
    keys = (WAVE, _SYNC_WAVE, _WEIGHT, _ARGO_HOOK, _HELM_HOOK, *_POLICIES)
    return {key: value for key in keys if (value := annotation(manifest, key))}


def mistake(manifest: Object) -> str | None:
    """A slip here would run a migration at the wrong time, or never."""
    if not manifest["metadata"].get("annotations"):
        return None
    for key in (WAVE, _SYNC_WAVE):
        if (text := annotation(manifest, key)) and not _NUMBER.fullmatch(text):
            return f'`{key}` must be a whole number such as "-1", not `{text}`'
    if (hook := _hook_key(manifest)) and (unknown := set(_hook_names(manifest, hook)) - _MOMENTS[hook].keys()):
        return f"`{hook}` has no hook `{min(unknown)}`. It knows {', '.join(_MOMENTS[hook])}"
    return None


def _hook_key(manifest: Object) -> str | None:
    notes = manifest["metadata"].get("annotations")  # this is asked often, and of thousands of objects
    return next((key for key in _MOMENTS if key in notes and _words(manifest, key)), None) if notes else None


def _hook_names(manifest: Object, key: str) -> list[str]:
    return [word.lower() if key == _HELM_HOOK else word for word in _words(manifest, key)]


def _words(manifest: Object, key: str) -> list[str]:
    return (annotation(manifest, key) or "").replace(",", " ").split()
