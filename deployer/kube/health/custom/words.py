"""What the words in a status mean, whichever operator wrote them."""

import re
from enum import Enum, auto
from itertools import pairwise


class Meaning(Enum):
    GOOD = auto()
    WAITING = auto()
    BAD = auto()
    PAUSED = auto()


def vocabulary(text: str) -> frozenset[str]:
    return frozenset(text.split())


ERRORS = vocabulary(
    "err error errors errored erroring fail fails failed failing failure failures fatal invalid exception"
)
_BAD = ERRORS | vocabulary(
    """abort aborted backoff bad blocked broken canceled cancelled cannot conflict conflicted conflicting conflicts
    corrupt corrupted crash crashed crashing crashloop crashloopbackoff critical dead deadlock declined degraded denied
    disconnected down evicted exceeded exhausted expired fallback fault faulted faulty forbidden illegal impaired
    inaccessible incompatible inconsistent incorrect insufficient killed lost malformed misconfiguration misconfigured
    mismatch missing offline orphan orphaned panic problem problems red refused rejected revoked stalled stuck timedout
    timeout unable unauthenticated unauthorized unhealthy unreachable unrecoverable unresolvable unschedulable
    unsuccessful unsupported violation wrong noncompliant rejection alreadyexists abnormal disallowed duplicate
    inadmissible nonexistent unmet unsatisfiable unsatisfied unusable violated"""
)
_GOOD = vocabulary(
    """accepted active admitted alive applied approved attached available bootstrapped bound complete completed
    compliant configured connected created current deployed done enforced established exists finished found good green
    healthy idle initialized installed issued live loaded normal ok online operational pass passed passing programmed
    provisioned published reachable readiness ready reconciled registered released resolved run running serving stable
    started succeed succeeded success successful successfully sync synced synchronized up updated upgraded uptodate
    valid validated verified executed latest merged processed sent allocated fulfilled"""
)
_WAITING = vocabulary(
    """inprogress incomplete init initial new outdated outofsync partial partially planned progress queued requested
    retry stale submitted unavailable unbound unknown unready unresolved unsynced wait"""
)
_PAUSED = vocabulary(
    "disabled halted hibernated hibernating hibernation inactive pause paused stopped suspend suspended"
)
# Other words that end in -ing name work that is under way.
_STEADY = vocabulary(
    """accepting alerting archiving autoscaling backing balancing billing binding caching during existing following
    forwarding handling leading listening logging mapping matching messaging mirroring monitoring networking nothing
    operating peering ping polling receiving replicating reporting ring routing sharding signing streaming string
    thing tracing warning watching working enforcing protecting"""
)
# Work that brings a change about, unlike work that a ready object may be doing at any time.
ROLLOUT = vocabulary(
    """applying configuring creating deleting deploying initializing inprogress installing issuing migrating outdated
    outofsync pending progress progressing provisioning reconciling resizing restarting restoring rolling scaling
    stale starting terminating unavailable unready updating upgrading waiting"""
)
SUCCESS = vocabulary("complete completed done finished ok succeeded success successful successfully")
UNDER_WAY = vocabulary("active created running scheduled started")  # for what runs to completion
_NEGATIONS = vocabulary("no non not never without")
_BAD_WHEN_NEGATED = vocabulary(
    """accepted admitted allowed authorized compatible compliant exist find found healthy match matching met permitted
    reachable satisfied supported valid"""
)
_FILLERS = vocabulary("yet all fully been be to of")
_JOINED = re.compile(r"\b(timed out|back off|up to date|out of sync|already exists)\b")
_NOT_IN_USE = re.compile(
    r"\b(disabled|skipped|unused|optional|as expected|not (\w+ )?(applicable|configured|enabled|needed|requested"
    r"|required|specified|used|defined|set))\b"
)


def split(text: object) -> list[str]:
    """The lower-case words of a sentence, or of a name in any style."""
    spaced = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", str(text).replace("n't", " not"))).lower()
    return _JOINED.sub(lambda match: match[0].replace(" ", ""), spaced).split()


def meaning_of_word(word: str) -> Meaning | None:
    if word.startswith("no") and word[2:] in ERRORS:
        return Meaning.GOOD
    if word in _BAD or word.endswith(("failed", "failure", "error")):
        return Meaning.BAD
    if word in _PAUSED:
        return Meaning.PAUSED
    if word in _GOOD:
        return Meaning.GOOD
    if word.startswith(("un", "not")) and (stem := word.removeprefix("un").removeprefix("not")) in _GOOD:
        return _negated(stem)
    return Meaning.WAITING if word in _WAITING or (word.endswith("ing") and word not in _STEADY) else None


def meaning(text: object) -> Meaning | None:
    """The worst that a phase, a reason or a message says; None if no word of it is known."""
    found = {_negated(word) if before in _NEGATIONS else meaning_of_word(word) for before, word in _pairs(text)}
    return next((m for m in (Meaning.BAD, Meaning.WAITING, Meaning.PAUSED, Meaning.GOOD) if m in found), None)


def names_an_error(text: object) -> bool:
    """A stricter test than `meaning`, for text that may be about something optional."""
    return any(word in ERRORS and before not in _NEGATIONS for before, word in _pairs(text))


def says_not_in_use(text: object) -> bool:
    return bool(_NOT_IN_USE.search(" ".join(split(text))))


def is_negated(text: object) -> bool:
    return not _NEGATIONS.isdisjoint(split(text))


def truth(value: object) -> bool | None:
    """A boolean, however it is written; None for anything else."""
    return {"true": True, "yes": True, "false": False, "no": False}.get(str(value).lower())


def _pairs(text: object) -> list[tuple[str, str]]:
    """Each word with the one before it. To scale down is not to be down."""
    pairs = pairwise(["", *(word for word in split(text) if word not in _FILLERS)])
    return [(before, word) for before, word in pairs if not (word == "down" and before.startswith("scal"))]


def _negated(word: str) -> Meaning | None:
    if word in _BAD_WHEN_NEGATED:
        return Meaning.BAD
    plain = meaning_of_word(word)
    return {Meaning.GOOD: Meaning.WAITING, Meaning.BAD: Meaning.GOOD}.get(plain) if plain else None
