"""What someone has changed in an object since it was applied. Nothing here does I/O."""

from collections.abc import Iterator
from typing import Any

from deployer.kube.delivery import diffs
from deployer.kube.objects import field_sets, resources
from deployer.kube.objects.model import Object, Ref, dig
from deployer.kube.objects.ownership import MANAGER, contains, is_by_hand
from deployer.secret_fields import SecretValues

_SHOWN_WITH_VALUES = (".image", ".replicas")
_NO_CHANGE = {"kubectl.kubernetes.io/restartedAt", "replicas"}


def changed_values(manifest: Object, live: Object) -> Iterator[diffs.Difference]:
    """The fields of the manifest that have another value now, told with no dry run."""
    for path, old, new in diffs.differences(manifest, live):
        if not (old is None or contains(new, old) or (new is not None and _is_same_amount(path, old, new))):
            yield path, old, new


def changed_fields(manifest: Object, live: Object, stored: SecretValues, present: SecretValues) -> Iterator[str]:
    """A line for each changed value. Only images and counts are shown."""
    for path, old, new in changed_values(manifest, live):
        field = f"{Ref.of(live)}: {present.path(stored.path(path))}"
        if new is None:
            yield f"{field} was removed"
        elif path.startswith("spec.") and path.endswith(_SHOWN_WITH_VALUES):
            yield f"{field} is {present.text(new)}, not {stored.text(old)}"
        else:
            yield f"{field} was changed"


def added_fields(manifest: Object, live: Object, present: SecretValues, manager: str = MANAGER) -> Iterator[str]:
    """A line for each field that a person has added since."""
    for path in added_paths(manifest, live, manager):
        yield f"{Ref.of(live)}: {present.path(field_sets.describe(path))} was added"
    if dig(manifest, "spec", "replicas") is None and dig(live, "spec", "replicas") == 0:
        yield f"{Ref.of(live)}: spec.replicas is 0"


def added_paths(manifest: Object, live: Object, manager: str) -> Iterator[field_sets.Path]:
    """The fields that a person has added since, other than labels, annotations and a restart."""
    managers = field_sets.managers_of(live)
    ours = max((entry.get("time", "") for entry in managers if entry.get("manager") == manager), default="")
    people = [
        m for m in managers if is_by_hand(m.get("manager", "")) and m["manager"] not in (MANAGER, "kubectl-create")
    ]
    theirs = field_sets.fields_of(entry for entry in people if entry.get("time", "") >= ours)
    for extra in field_sets.extras(manifest, live) if theirs else ():
        names = field_sets.names(extra.path)
        if (
            field_sets.has(theirs, extra.path)
            and names[0] not in ("metadata", "status")
            and names[-1] not in _NO_CHANGE
        ):
            yield extra.path


def _is_same_amount(path: str, old: Any, new: Any) -> bool:
    """The server writes 1000m as 1."""
    return (".resources." in path or ".hard." in path) and resources.is_same_quantity(old, new)
