"""What conditions say, by whether their type names something good, something bad or work under way."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from deployer.kube.health.custom import words
from deployer.kube.health.custom.signs import Sign, holds_conditions, observed_generation, parts
from deployer.kube.health.custom.words import Meaning
from deployer.kube.objects.model import Object, explain

# These types sum an object up. Each of the second group speaks for a stage that every object must pass.
_OVERALL = {"ready", "available", "healthy", "succeeded", "successful", "success", "complete", "completed"}
_REQUIRED = words.vocabulary("synced reconciled accepted admitted programmed valid resolvedrefs installed deployed")


def read(status: Object, printed: Collection[str], one_off: bool) -> Iterator[Sign]:
    """`printed` are the types that the definition shows in a column about health."""
    for path, part in parts(status):
        for key, value in part.items():
            if holds_conditions(key):
                conditions = _by_type(value)
                for kind, condition in conditions.items():
                    if sign := _read_one(kind, condition, kind in printed, one_off):
                        outdated = sign.meaning is Meaning.WAITING and _precedes_readiness(condition, conditions)
                        text = f"{'.'.join(path)}: {sign.text}" if path else sign.text
                        yield replace(sign, text=text, overall=sign.overall and not path, weak=sign.weak or outdated)


def _by_type(value: object) -> dict[str, Object]:
    """Some controllers keep a mapping, and some append to a list, so that the latest of each type counts."""
    if isinstance(value, dict):
        named = [{"type": key, **inner} for key, inner in value.items() if isinstance(inner, dict)]
        value = [value] if "type" in value else named
    found = [c for c in value if isinstance(c, dict) and c.get("type")] if isinstance(value, list) else []
    return {str(condition["type"]): condition for condition in sorted(found, key=_time)}


def _time(condition: Object) -> str:
    return str(condition.get("lastTransitionTime") or condition.get("lastUpdateTime") or "")


def _precedes_readiness(condition: Object, conditions: dict[str, Object]) -> bool:
    """A stage such as Creating, which its controller left true when it went on to the next."""
    ended = [c for kind, c in conditions.items() if kind.lower() in _OVERALL and words.truth(c.get("status"))]
    return bool(words.truth(condition.get("status"))) and any("" < _time(condition) < _time(c) for c in ended)


def _read_one(kind: str, condition: Object, printed: bool, one_off: bool) -> Sign | None:
    name, value = kind.rpartition("/")[2], condition.get("status", "True")
    plain, holds = "".join(words.split(name)), words.truth(value)
    overall = plain in _OVERALL
    polarity = Meaning.GOOD if overall or plain in _REQUIRED else _polarity(name)
    required = overall or plain in _REQUIRED or (printed and polarity in (Meaning.GOOD, None))
    weak = False
    if holds is None and polarity is Meaning.GOOD and str(value).lower() in {*words.SUCCESS, *_OVERALL}:
        holds = True
    if holds is None and words.meaning(value) is Meaning.BAD:
        found: Meaning | None = Meaning.BAD
    elif one_off and holds and plain in words.UNDER_WAY:
        found, weak = Meaning.WAITING, True
    elif required:
        found = _when_true(Meaning.GOOD, condition) if holds else _why_not(condition)
    elif condition.get("severity") in ("Info", "Warning") or "warning" in words.split(name):
        found = None
    elif holds:
        found = _when_true(polarity, condition)
        weak = _is_incidental(name, found)
    elif polarity is Meaning.WAITING and words.meaning(condition.get("reason") or "") is Meaning.PAUSED:
        found, weak = Meaning.PAUSED, plain != "progressing"
    elif polarity in (Meaning.BAD, Meaning.PAUSED) or words.says_not_in_use(explain(condition)):
        found = None
    elif _reports_failure(polarity, condition):
        found = Meaning.BAD
    else:
        found = _when_false(polarity, condition)
        weak = not (holds is False and plain.endswith("healthy"))  # a part may be optional, but not sick
    if found is None:
        return None
    text = f"{kind} is {value}: {explain(condition)}".removesuffix(": ")
    return Sign(found, text, overall, weak, observed_generation(condition), final=plain == "stalled")


def _polarity(name: str) -> Meaning | None:
    """What it means when a condition of this type is true. The last word of `ErrorBudgetReady` decides."""
    last = words.meaning_of_word("".join(words.split(name)[-1:]))
    whole = words.meaning(name)
    if words.split(name)[-2:] in (["update", "available"], ["upgrade", "available"]):
        return None
    if last in (Meaning.GOOD, Meaning.PAUSED) and not words.is_negated(name) and not name.endswith("Up"):
        return last
    return Meaning.BAD if whole is Meaning.WAITING and _denies_readiness(name) else whole


def _denies_readiness(name: str) -> bool:
    return words.is_negated(name) or not {"unavailable", "unready"}.isdisjoint(words.split(name))


def _when_true(polarity: Meaning | None, condition: Object) -> Meaning | None:
    reason, message = words.split(condition.get("reason") or ""), words.split(condition.get("message") or "")
    if polarity is Meaning.BAD and _denies_readiness(str(condition["type"])):
        return _why_not(condition)
    if polarity is Meaning.WAITING and _has_concluded(condition):
        return None  # as a Deployment's Progressing, which stays true after the rollout
    if polarity in (Meaning.GOOD, None) and words.names_an_error(" ".join(reason[-2:])) and reason[-1] in words.ERRORS:
        return Meaning.BAD  # as a Complete whose reason is JobFailed
    if polarity is None and condition.get("severity") in ("Error", "Critical"):
        return Meaning.BAD
    if polarity is Meaning.GOOD and reason == ["running"] and words.meaning("".join(message[:1])) is Meaning.WAITING:
        return Meaning.WAITING  # it is the controller that runs, and not the object
    return polarity


def _is_incidental(name: str, found: Meaning | None) -> bool:
    """A ready object may have a part that is paused, as `BackupsSuspended` says, or that is always at work."""
    said = words.split(name)
    if found is Meaning.WAITING:
        return words.meaning(name) is found and words.ROLLOUT.isdisjoint(said) and not words.is_negated(name)
    return found is Meaning.PAUSED and len(said) > 1 and not said[0].startswith("reconcil")


def _when_false(polarity: Meaning | None, condition: Object) -> Meaning | None:
    """For a condition that is not required. If its type is of unknown words, its reason shows whether it is wanted."""
    reason = condition.get("reason") or ""
    if str(reason).lower() in words.SUCCESS:
        return None
    said = words.meaning(reason)
    complains = said is Meaning.BAD or (said is Meaning.WAITING and not words.is_negated(reason))
    return _why_not(condition) if polarity is Meaning.GOOD or (polarity is None and complains) else None


def _has_concluded(condition: Object) -> bool:
    last = "".join(words.split(condition.get("reason") or "")[-1:])
    if not last:
        return words.split(condition.get("message") or "")[:1] == ["successfully"]
    return words.meaning_of_word(last) is Meaning.GOOD and last not in ("created", "updated", "started", "running")


def _reports_failure(polarity: Meaning | None, condition: Object) -> bool:
    reason = condition.get("reason") or ""
    gave_up = polarity is Meaning.WAITING and words.meaning(reason) is Meaning.BAD
    return gave_up or words.names_an_error(reason)


def _why_not(condition: Object) -> Meaning:
    """For something good that is not so. The reason is trusted before the message, which is free text."""
    reason = words.meaning(condition.get("reason") or "")
    if reason in (Meaning.BAD, Meaning.PAUSED) and not words.says_not_in_use(condition.get("reason")):
        return reason
    failed = words.names_an_error(condition.get("message") or "") or condition.get("severity") == "Error"
    return Meaning.BAD if failed else Meaning.WAITING
