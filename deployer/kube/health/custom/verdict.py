"""The verdict on a custom resource, from its status and the pods that it owns."""

from collections.abc import Sequence

from deployer.contracts.values import State
from deployer.kube.health.custom import conditions, fields, owned_pods, words
from deployer.kube.health.custom.definition import Definition
from deployer.kube.health.custom.signs import Sign, observed_generation, parts
from deployer.kube.health.custom.words import Meaning
from deployer.kube.health.verdicts import LAGGING, Snapshot, Verdict
from deployer.kube.objects.model import Object, Ref, dig, entries, moment
from deployer.kube.objects.traits import is_stateless

_RETRYING_SECONDS = 120.0  # for an error from a controller that is still at work, or that has yet to see the change
_NEVER_WRITTEN_SECONDS = 3600.0  # an object that has done without a status for this long is not going to get one
_PAUSE_KEYS = {"pause", "paused", "suspend", "suspended", "hibernate", "hibernated", "hibernation", "stopped"}


def judge(snapshot: Snapshot, definition: Definition) -> Verdict:
    """A bad status blocks instead of failing, since controllers report errors that their next attempt clears."""
    item, status = snapshot.item, snapshot.item.get("status")
    if pause := _requested_pause(item):
        return _unproven(f"{pause}, so its status proves nothing")
    if not isinstance(status, dict) or _is_blank(status) or status == definition.default_status:
        return owned_pods.objection(snapshot) or _without_status(snapshot, definition)
    printed = [column.condition for column in definition.columns if column.condition]
    signs = [*conditions.read(status, printed, fields.runs_to_completion(item["kind"])), *fields.read(item, definition)]
    if _names_a_paused_state(item.get("spec")) and (paused := _most_telling(signs, Meaning.PAUSED)):
        return _unproven(f"it is paused ({paused.text})")
    verdict = _by_signs(snapshot, signs, definition)
    if verdict.state in (State.HEALTHY, State.PROGRESSING) and (objection := owned_pods.objection(snapshot)):
        return objection if objection.state is State.BLOCKED or verdict.state is State.HEALTHY else verdict
    return verdict


def _by_signs(snapshot: Snapshot, signs: Sequence[Sign], definition: Definition) -> Verdict:
    item = snapshot.item
    generation, observed = dig(item, "metadata", "generation", default=0), observed_generation(item["status"])
    untouched = _status_predates_spec(item)
    stale = [sign for sign in signs if sign.generation is not None and sign.generation < generation]
    current = [sign for sign in signs if sign not in stale]
    behind = observed is not None and observed < generation
    if behind:  # some controllers raise the number only when they succeed
        current = [sign for sign in current if sign.generation or (sign.meaning is Meaning.BAD and not untouched)]
    dated = (observed is not None and not behind) or any(sign.generation for sign in current)
    if any(sign.overall and sign.meaning is Meaning.GOOD for sign in current):
        current = [sign for sign in current if not sign.weak]
    said = {meaning: _most_telling(current, meaning) for meaning in Meaning}
    if bad := said[Meaning.BAD]:
        doubtful = not bad.generation and (behind or (untouched and not dated))
        if bad.final and not doubtful:
            return Verdict(State.FAILED, bad.text, "condition")
        patient = doubtful or any(_is_at_work(sign) for sign in current)
        return Verdict(State.BLOCKED, bad.text, "condition", blocked_for=_RETRYING_SECONDS if patient else None)
    # Beside current conditions, an old one may be about a finished stage, or from a controller that has left.
    if behind or any(sign.overall or not any(other.generation for other in current) for sign in stale):
        return LAGGING
    if (paused := said[Meaning.PAUSED]) and not paused.weak:
        return _unproven(f"it is paused ({paused.text})")
    if waiting := said[Meaning.WAITING]:
        progress = tuple(sign.text.partition(": ")[0] for sign in current)  # messages may hold a time or a counter
        return Verdict(State.PROGRESSING, waiting.text, progress=progress)
    good = said[Meaning.GOOD]
    if not (good and good.overall) and (awaited := _not_reported(item, definition, silent=not signs)):
        return Verdict(State.PROGRESSING, f"its controller has not reported {awaited} yet")
    if owned_pods.are_newer_than(snapshot, _written_at(item, "spec")):
        return Verdict(State.HEALTHY, good.text if good else "its pods are ready")
    if good is None:
        return _unproven("its status does not say whether it works")
    if untouched and not dated:
        return _unproven(f"its status has not been written since it changed ({good.text})")
    return Verdict(State.HEALTHY, good.text.partition(": ")[0] if good.overall else good.text)


def _not_reported(item: Object, definition: Definition, silent: bool) -> str | None:
    """What a status that has been begun still lacks. `silent` says that nothing in it is about health."""
    if definition.columns and all(column.value(item) is None for column in definition.columns):
        return definition.columns[0].name
    if silent and item["status"].get("conditions") == [] and not is_stateless(*Ref.of(item).type):
        return "any condition"
    if silent and definition.promises_status and "phase" in definition.status_fields:
        return None if item["status"].get("phase") else "a phase"
    return None


def _most_telling(signs: Sequence[Sign], meaning: Meaning) -> Sign | None:
    alike = [sign for sign in signs if sign.meaning is meaning]
    return min(alike, key=lambda sign: (not sign.final, sign.weak, not sign.overall), default=None)


def _is_at_work(sign: Sign) -> bool:
    """It names work, such as Creating or Reconciling, and does not only lack readiness."""
    return sign.meaning is Meaning.WAITING and any(word.endswith("ing") for word in words.split(sign.text)[:5])


def _without_status(snapshot: Snapshot, definition: Definition) -> Verdict:
    age = snapshot.facts.now - moment(dig(snapshot.item, "metadata", "creationTimestamp"))
    if owned_pods.are_newer_than(snapshot, _written_at(snapshot.item, "spec")):
        return Verdict(State.HEALTHY, "its pods are ready")
    if not definition.promises_status or snapshot.pods or age > _NEVER_WRITTEN_SECONDS:
        return _unproven("it has no status")
    # A finalizer or an event shows that a controller has it, and some write nothing until they have finished.
    seen = dig(snapshot.item, "metadata", "finalizers") or snapshot.facts.events(snapshot.item)
    summary = "its definition promises a status, and no controller has written one"
    advice = f"Is its operator running? If none is meant to answer, add `health: [{{kind: {snapshot.ref.kind}}}]`"
    return Verdict(State.BLOCKED, summary, "no-status", blocked_for=_RETRYING_SECONDS if seen else None, advice=advice)


def _is_blank(status: Object) -> bool:
    return "conditions" not in status and all(value in (None, "", [], {}) for value in status.values())


def _unproven(why: str) -> Verdict:
    return Verdict(State.HEALTHY, why, unproven=why)


def _requested_pause(item: Object) -> str | None:
    if dig(item, "spec", "replicas") == 0:
        return "it asks for no replicas"
    for path in (("spec",), ("metadata", "annotations")):
        settings = dig(item, *path)
        for key, value in settings.items() if isinstance(settings, dict) else ():
            name = [word for word in words.split(key.rpartition("/")[2]) if not word.startswith("reconcil")]
            if len(name) == 1 and name[0] in _PAUSE_KEYS and (words.truth(value) or value == "on"):
                return f"`{key}` is set"
    return None


def _names_a_paused_state(spec: object) -> bool:
    """As `job.state: suspended` does. It may be about a part, so the status has to agree."""
    settings = [entry for _, part in parts(spec) for entry in part.items()] if isinstance(spec, dict) else []
    return any(key.lower().endswith(("state", "phase")) and str(v).lower() in _PAUSE_KEYS for key, v in settings)


def _status_predates_spec(item: Object) -> bool:
    """For controllers that do not say which generation they saw. The server notes when each part was written."""
    changed = dig(item, "metadata", "generation", default=1) > 1
    return changed and 0 < _written_at(item, "status") < _written_at(item, "spec")


def _written_at(item: Object, part: str) -> float:
    writers = [w for w in entries(item, "metadata", "managedFields") if dig(w, "fieldsV1", f"f:{part}") is not None]
    return max((moment(writer.get("time")) for writer in writers), default=0.0)
