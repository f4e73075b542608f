"""Changes to live objects that last only as long as the canaries, such as a route's weights.

The write that makes one also stores the field's earlier value, in an annotation, so any later run can undo it.
A second write returns the field to its manager, or else Helm's next server-side apply would end in a conflict.
"""

import json
from collections.abc import Callable, Collection, Mapping
from typing import Any

from deployer.contracts.values import digest
from deployer.errors import Transient
from deployer.kube.client.api import ApiError
from deployer.kube.client.cluster import Cluster
from deployer.kube.delivery.canary import merging, weights
from deployer.kube.delivery.canary.copies import BRIDGE
from deployer.kube.objects import field_sets
from deployer.kube.objects.model import Object, Ref, annotation, dig, entries, replaced
from deployer.kube.objects.ownership import CANARY_MANAGER

RULES, TEMPLATE, SELECTOR, PORTS = "spec.rules", "spec.template", "spec.selector", "spec.ports"
Values = Mapping[str, Any]  # by the dotted path of a field

_EDITED = "canary-edits"  # in the memo: the annotation's key, and the objects that may have it
_MANAGERS = ("metadata", "managedFields")


class Edits:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._journal = cluster.context.journal

    @property
    def refs(self) -> list[Ref]:
        return list(map(Ref.parse, self._journal.memo.get(_EDITED, {}).get("objects", ())))

    def unedited(self, live: Object) -> Object:
        """The object as it would be with no canaries."""
        if not (notes := self._notes(live)):
            return live
        item = replaced(live, _MANAGERS, _returned(live, notes))
        for field, note in notes.items():
            item = replaced(item, _path(field), _before(live, field, note))
        return replaced(item, ("metadata", "annotations", self._key), None)

    def each_unedited(self, found: Mapping[Ref, Object]) -> dict[Ref, Object]:
        return {ref: self.unedited(item) for ref, item in found.items()}

    def make(self, ref: Ref, values_for: Callable[[Object], Values], split: Object | None = None) -> bool:
        """`values_for` is given the unedited object. Returns whether the object exists."""
        ids = sorted({ref.id, *(known.id for known in self.refs)})
        self._journal.remember(_EDITED, {"key": self._key, "objects": ids})

        def change(live: Object) -> Object:
            plain, notes = self.unedited(live), self._notes(live)
            for field, value in values_for(plain).items():
                if value != dig(live, *_path(field)):
                    was = dig(plain, *_path(field))
                    notes[field] = {"was": was, "manager": _manager_of(plain, field), "split": split}
                    live = replaced(live, _path(field), value)
            return self._with_notes(live, notes)

        def confirm(live: Object) -> Object:
            notes = {f: {"set": _as_set(live, f, note), **note} for f, note in self._notes(live).items()}
            return self._with_notes(replaced(live, _MANAGERS, _returned(live, notes)), notes)

        return self._write(ref, change) and self._write(ref, confirm)

    def undo(self, ref: Ref, *, only: str | None = None, keep: Collection[str] = ()) -> None:
        """The fields in `keep` stay as they are now, and so does what someone else has set since."""

        def restore(live: Object) -> Object:
            for field, note in self._notes(live).items():
                if field not in keep and only in (None, field):
                    live = replaced(live, _path(field), _before(live, field, note))
            return live

        def forget(live: Object) -> Object:
            notes = self._notes(live)
            left = {field: note for field, note in notes.items() if only not in (None, field)}
            return self._with_notes(replaced(live, _MANAGERS, _returned(live, notes)), left) if notes else live

        if self._write(ref, restore):
            self._write(ref, forget)

    def forget(self, refs: Collection[Ref]) -> None:
        left = [ref.id for ref in self.refs if ref not in refs]
        self._journal.remember(_EDITED, {"key": self._key, "objects": left} if left else None)

    def try_out(self, live: Object, values: Values) -> None:
        """A dry run, which raises what the server has against the edit."""
        steps = [{"op": "add", "path": _pointer(_path(field)), "value": value} for field, value in values.items()]
        self._cluster.context.retry.read(lambda: self._patch(live, steps, dry_run=True))

    @property
    def _key(self) -> str:
        """Each release has its own, since two steps may share a route, and a ReplicaSet keeps a stale copy."""
        stored = self._journal.memo.get(_EDITED, {}).get("key")
        return str(stored or f"deployer/before-canaries-{digest(self._journal.attempt)[:8]}")

    def _notes(self, live: Object) -> dict[str, Object]:
        return dict(json.loads(annotation(live, self._key) or "{}")) if _EDITED in self._journal.memo else {}

    def _with_notes(self, live: Object, notes: Mapping[str, Object]) -> Object:
        return replaced(live, ("metadata", "annotations", self._key), json.dumps(notes) if notes else None)

    def _write(self, ref: Ref, change: Callable[[Object], Object]) -> bool:
        """On the very state that was read, so that nobody's change in between is lost."""

        def attempt() -> bool:
            if (live := self._cluster.find(ref)) is None:
                return False
            wanted = change(live)
            steps = [
                {"op": "add", "path": _pointer((key,)), "value": wanted.get(key)}
                for key in {**live, **wanted}
                if wanted.get(key) != live.get(key)
            ]
            version = {"op": "add", "path": "/metadata/resourceVersion", "value": live["metadata"]["resourceVersion"]}
            try:
                if steps:
                    self._patch(live, [*steps, version])
            except ApiError as error:
                raise Transient(error.cause) if error.code in (404, 409) else error from None
            return True

        return self._cluster.context.retry.write(attempt)

    def _patch(self, live: Object, steps: list[Object], *, dry_run: bool = False) -> Object:
        query = {"fieldManager": CANARY_MANAGER, "dryRun": "All" if dry_run else ""}
        headers = {"Content-Type": "application/json-patch+json"}
        return self._cluster.api.call("PATCH", self._cluster.path_of(live), steps, query, headers)


def _before(live: Object, field: str, note: Object) -> Any:
    if split := note.get("split"):
        rules, services = entries(live, *_path(field)), set(map(Ref.parse, split["services"]))
        return weights.joined(rules, note["was"], Ref.of(live).namespace, services, split["percent"])
    now = dig(live, *_path(field))
    made = note.get("set", now)
    if now == made or (field == TEMPLATE and now["spec"] == made["spec"]):  # a restart by hand is not passed on
        return note["was"]
    if field == SELECTOR and now:  # a merge, such as Helm's, may have left a label that only canaries have
        return {key: value for key, value in now.items() if not key.startswith(BRIDGE)}
    return now if field in (SELECTOR, PORTS) else merging.reverted(note["was"], made, now)


def _as_set(live: Object, field: str, note: Object) -> Any:
    """With the server's defaults. A route's split can be worked out again."""
    return None if note.get("split") else dig(live, *_path(field))


def _manager_of(live: Object, field: str) -> Object | None:
    """The one that has most of the field."""
    path = _managed_path(field)
    found = [entry for entry in field_sets.managers_of(live) if field_sets.has(entry.get("fieldsV1", {}), path)]
    best = max(found, key=lambda entry: len(json.dumps(dig(entry, "fieldsV1", *path))), default=None)
    return {key: value for key, value in best.items() if key not in ("fieldsV1", "time")} if best else None


def _returned(live: Object, notes: Mapping[str, Object]) -> list[Object]:
    """Its managers, with the edited fields back in the hands that had them."""
    managers = [dict(entry) for entry in field_sets.managers_of(live)]
    ours: Object = next((entry for entry in managers if entry.get("manager") == CANARY_MANAGER), {"fieldsV1": {}})
    for field, note in notes.items():
        path, former = _managed_path(field), note["manager"]
        taken = dig(ours, "fieldsV1", *path)
        ours["fieldsV1"] = field_sets.excluding(ours["fieldsV1"], path)
        if former and taken is not None:
            if (entry := next((e for e in managers if former.items() <= e.items()), None)) is None:
                managers.append(entry := dict(former))
            entry["fieldsV1"] = field_sets.including(entry.get("fieldsV1", {}), path, taken)
    return [entry for entry in managers if entry.get("fieldsV1")]


def _path(field: str) -> tuple[str, ...]:
    return tuple(field.split("."))


def _pointer(path: tuple[str, ...]) -> str:
    return "/" + "/".join(path)


def _managed_path(field: str) -> field_sets.Path:
    """A selector is managed as a whole."""
    return tuple(f"f:{key}" for key in _path(field)[:2])
