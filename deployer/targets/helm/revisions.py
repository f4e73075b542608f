"""What Helm stores about one revision of a release, and what follows from it. Nothing here does I/O."""

import base64
import gzip
import json
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from deployer.caching import cached_property
from deployer.contracts.values import Version, digest
from deployer.errors import Refused
from deployer.kube.objects.model import Object, dig, entries, labels_of, moment, name_of
from deployer.targets.helm import corrections
from deployer.targets.helm.versions import HelmData

# Later revisions inherit labels, so the value of each of these starts with the revision's own number.
RUN = "deployer/run"
STAND_IN = "deployer/stand-in"
CORRECTED = "deployer/corrected"  # its manifest may have a correction in it


def decode(secret: Object) -> Object:
    try:
        data = base64.b64decode(base64.b64decode(secret["data"]["release"]))
        return dict(json.loads(gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data))
    except (KeyError, ValueError, TypeError, OSError, EOFError, zlib.error) as error:
        raise Refused("damaged-release", f"the Secret {name_of(secret)} holds no revision that can be read") from error


def encode(payload: Object) -> str:
    return base64.b64encode(base64.b64encode(gzip.compress(json.dumps(payload).encode(), mtime=0))).decode()


@dataclass(frozen=True)
class Hook:
    position: int  # in the revision's list
    key: str  # the same in each revision of one chart, which its name need not be
    fields: Object
    phase: str  # empty unless this revision started it. Helm stores its end only with some later write

    @property
    def is_work(self) -> bool:
        return self.fields.get("kind") in ("Job", "Pod")

    @property
    def events(self) -> Sequence[str]:
        return self.fields.get("events") or ()

    @property
    def policies(self) -> Sequence[str]:
        return self.fields.get("delete_policies") or ("before-hook-creation",)

    def __str__(self) -> str:
        return f"{self.fields.get('kind')}/{self.fields.get('name')}"


class Revision:
    """The payload is large, so it is loaded only when the labels do not tell."""

    def __init__(self, secret: Object, load: Callable[[], Object]) -> None:
        self.secret = secret  # its metadata
        self.labels = labels_of(secret)
        self.number = int(self.labels["version"])
        self.status = self.labels.get("status", "unknown")
        self._load = load

    @classmethod
    def unstored(cls, payload: Object) -> "Revision":
        labels = {"version": payload["version"], "status": payload["info"]["status"]}
        return cls({"metadata": {"labels": labels}}, lambda: payload)

    @cached_property
    def payload(self) -> Object:
        return self._load()

    @cached_property
    def manifest(self) -> str:
        """Without any correction."""
        return corrections.settled(str(self.payload.get("manifest", "")), self.number)

    @property
    def description(self) -> str:
        return str(dig(self.payload, "info", "description", default=""))

    @property
    def notes(self) -> str:
        return str(dig(self.payload, "info", "notes", default="")).strip()

    @property
    def own_labels(self) -> dict[str, str]:
        """Those that a later revision inherits."""
        return {key: value for key, value in self.labels.items() if key not in ("createdAt", "modifiedAt")}

    @property
    def is_stored(self) -> bool:
        return "uid" in self.secret["metadata"]

    @property
    def is_pending(self) -> bool:
        return self.status.startswith("pending-")

    @property
    def is_stand_in(self) -> bool:
        """An earlier deployer made it for Helm to read in one operation, and was killed before it deleted it."""
        return self.labels.get(STAND_IN) == str(self.number)

    @property
    def is_by_deployer(self) -> bool:
        return self.labels.get(RUN, "").partition("-")[0] == str(self.number)

    @property
    def is_server_side(self) -> bool:
        return self.payload.get("apply_method") == "ssa"

    @property
    def started(self) -> float:
        return moment(dig(self.payload, "info", "last_deployed"))

    @property
    def operation(self) -> str:
        if self.is_pending:
            return self.status.removeprefix("pending-")
        if self.description.startswith("Rollback"):
            return "rollback"
        return "install" if moment(dig(self.payload, "info", "first_deployed")) == self.started else "upgrade"

    @cached_property
    def chart(self) -> str:
        return "-".join(str(dig(self.payload, "chart", "metadata", key)) for key in ("name", "version"))

    @cached_property
    def id(self) -> str:
        """A rollback copies all of this, so it has the ID of what it restores."""
        if given := corrections.given_id(self.manifest):
            return given
        hooks = sorted(str(hook.fields.get("manifest")).strip() for hook in self.hooks)
        return digest([self.chart, self.payload.get("config") or {}, self.manifest.strip(), hooks])[:20]

    def version(
        self, input: str | None = None, *, awaits_work: bool = False, definitions: Sequence[str] = ()
    ) -> Version:
        label = f"release {self.payload.get('name')} revision {self.number} ({self.chart})"
        return Version(self.id, label, HelmData(self.number, input, awaits_work, tuple(definitions)).stored())

    @cached_property
    def hooks(self) -> list[Hook]:
        hooks, seen = [], Counter[str]()
        for position, fields in enumerate(entries(self.payload, "hooks")):
            seen[place := f"{fields.get('path')} {fields.get('kind')}"] += 1
            # A rollback copies the hooks together with their last runs.
            ran_here = moment(dig(fields, "last_run", "started_at")) >= self.started
            phase = dig(fields, "last_run", "phase", default="") if ran_here else ""
            hooks.append(Hook(position, f"{place} {seen[place]}", fields, phase))
        return hooks

    def hooks_for(self, event: str) -> list[Hook]:
        """In the order in which Helm runs them."""
        found = [hook for hook in self.hooks if event in hook.events]
        return sorted(found, key=lambda hook: (hook.fields.get("weight", 0), hook.fields.get("name", "")))

    @property
    def changed_nothing(self) -> bool:
        """It ended in a hook that comes before Helm applies anything."""
        if self.status != "failed":
            return False
        before = [h for h in self.hooks_for(f"pre-{self.operation}") if f"post-{self.operation}" not in h.events]
        return any(hook.phase in ("Failed", "Unknown") for hook in before)


def in_place(revisions: Sequence[Revision]) -> Revision | None:
    """The revision whose objects are in the cluster, wholly or in part. `revisions` are oldest first."""
    for revision in reversed(revisions):
        if revision.status == "uninstalled":
            break
        if not revision.is_stand_in and not revision.changed_nothing:
            return revision
    return None


def with_id(revisions: Sequence[Revision], version: Version) -> Revision | None:
    """The very revision if it is still there, else the newest with the same content."""
    ordered = sorted(revisions, key=lambda r: (r.number != HelmData.of(version).revision, -r.number))
    return next((revision for revision in ordered if revision.id == version.id and not revision.is_stand_in), None)
