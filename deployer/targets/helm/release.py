"""One release in the cluster: Helm's Secrets for its revisions, and the objects that they name."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial

from deployer.contracts.values import Version
from deployer.errors import Unreachable
from deployer.kube.client.cluster import SECRETS, Cluster
from deployer.kube.client.watches import Watch
from deployer.kube.objects.model import Object, Ref, annotation, labels_of, name_of, uid_of
from deployer.kube.objects.ownership import HELM_RELEASE, Owner
from deployer.kube.pruning.leftovers import Inspection
from deployer.targets.helm import corrections
from deployer.targets.helm.parts import Part, parts_of
from deployer.targets.helm.revisions import CORRECTED, Hook, Revision, decode, encode, in_place
from deployer.targets.helm.versions import HelmData

RELEASE_NAMESPACE = "meta.helm.sh/release-namespace"


class Release:
    def __init__(self, cluster: Cluster, name: str) -> None:
        self.cluster = cluster
        self.context = cluster.context
        self.name = name
        self.owner = Owner(self.context.plan, self.context.step, "")
        self.signal = Watch(cluster.api, SECRETS, cluster.namespace, self._is_revision)
        self._held: list[Revision] | None = None
        self._known: dict[str, Revision] = {}
        self._parsed: dict[str, list[Part]] = {}

    def revisions(self) -> list[Revision]:
        """Oldest first. Outside `one_look`, a fresh look."""
        if self._held is not None:
            return list(self._held)
        listed = self.cluster.items(SECRETS, self.cluster.namespace, f"owner=helm,name={self.name}", metadata_only=True)
        return sorted(map(self._revision, filter(self._is_revision, listed)), key=lambda revision: revision.number)

    @contextmanager
    def one_look(self) -> Iterator[None]:
        """For a block that neither writes nor waits: all of it sees the revisions as they are now."""
        outer, self._held = self._held, self.revisions()
        try:
            yield
        finally:
            self._held = outer

    def newest(self) -> Revision | None:
        return next((revision for revision in reversed(self.revisions()) if not revision.is_stand_in), None)

    def live(self) -> Revision | None:
        return in_place(self.revisions())

    def version_of(self, revision: Revision) -> Version:
        """With the input that the record knows it to be made from."""
        inputs = (HelmData.of(version).input for version in self.context.journal.versions if version.id == revision.id)
        return revision.version(next(filter(None, inputs), None))

    def parts(self, revision: Revision | None) -> dict[Ref, Part]:
        return self.placed(self._parse(revision.manifest)) if revision else {}

    def manifests(self, revision: Revision | None) -> dict[Ref, Object]:
        return {ref: part.manifest for ref, part in self.parts(revision).items()}

    def manifests_of_hooks(self, hooks: Iterable[Hook]) -> list[Object]:
        parts = [part for hook in hooks for part in self._parse(str(hook.fields.get("manifest")))]
        return [part.manifest for part in self.placed(parts).values()]

    def hook_objects(self, revision: Revision | None, *events: str) -> dict[Ref, Object]:
        hooks = [hook for event in events for hook in (revision.hooks_for(event) if revision else ())]
        return {Ref.of(manifest): manifest for manifest in self.manifests_of_hooks(hooks)}

    def placed(self, parts: list[Part]) -> dict[Ref, Part]:
        manifests = self.cluster.placed(part.manifest for part in parts)
        return {Ref.of(m): Part(m, part.text) for m, part in zip(manifests, parts, strict=True)}

    @property
    def marks(self) -> dict[str, str]:
        """The annotations that Helm gives each object, other than hooks."""
        return {HELM_RELEASE: self.name, RELEASE_NAMESPACE: self.cluster.namespace}

    def owns(self, item: Object) -> bool:
        return all(annotation(item, key) == value for key, value in self.marks.items())

    def inspection(self, going: Collection[Ref] = ()) -> Inspection:
        """A look at what uses objects of the release. Users that are `going` do not count."""
        return Inspection(self.cluster, self.owner, going, release=self.name)

    def same_content(self, one: Revision, other: Revision) -> bool:
        """Whatever the layout of their text, which a post-renderer changes."""

        def content(revision: Revision) -> tuple[object, ...]:
            hooks = {Ref.of(manifest): manifest for manifest in self.manifests_of_hooks(revision.hooks)}
            return revision.chart, revision.payload.get("config") or {}, self.manifests(revision), hooks

        return one.id == other.id or content(one) == content(other)

    def amend(self, revision: Revision, status: str = "", description: str = "", **fields: object) -> Revision:
        """Rewrite a revision, unless someone has written to it since it was read."""
        info = {"status": status or revision.status, "description": description or revision.description}
        payload = {**revision.payload, **fields, "info": {**revision.payload["info"], **info}}
        if payload == revision.payload:
            return revision
        return self._rewrite(revision, payload, revision.labels) if revision.is_stored else Revision.unstored(payload)

    def add(self, payload: Object, labels: Mapping[str, str] | None = None) -> Revision:
        """Store a new revision, which changes no object."""
        place = {"name": self.name, "namespace": self.cluster.namespace, "version": self.next_number()}
        return self._write({**payload, **place}, labels or {}, {})

    def add_like(self, model: Revision, status: str, description: str, labels: Mapping[str, str]) -> Revision:
        """Store a new revision with the content of another, as Helm does for a rollback."""
        now = datetime.fromtimestamp(max(self.cluster.api.now(), model.started + 0.001), UTC).isoformat()
        info = {**model.payload["info"], "last_deployed": now, "status": status, "description": description}
        hooks = [{**hook.fields, "last_run": {"phase": ""}} for hook in model.hooks]
        return self.add({**model.payload, "manifest": model.manifest, "hooks": hooks, "info": info}, labels)

    def next_number(self) -> int:
        return max((revision.number for revision in self.revisions()), default=0) + 1

    def correct(self, revision: Revision, parts: Mapping[Ref, Part]) -> None:
        """Have Helm find these objects in a revision, until `undo_corrections`."""
        if parts != self.parts(revision):
            manifest = corrections.corrected(revision.manifest, revision.number, revision.id, parts.values())
            self._rewrite(revision, {**revision.payload, "manifest": manifest}, {**revision.labels, CORRECTED: "true"})

    def undo_corrections(self, revisions: Iterable[Revision]) -> None:
        for revision in revisions:
            if CORRECTED in revision.labels:
                labels = {key: value for key, value in revision.labels.items() if key != CORRECTED}
                self._rewrite(revision, {**revision.payload, "manifest": revision.manifest}, labels)

    def delete(self, revision: Revision) -> None:
        self.cluster.delete(revision.secret)

    def _rewrite(self, revision: Revision, payload: Object, labels: Mapping[str, str]) -> Revision:
        kept = {key: revision.secret["metadata"][key] for key in ("uid", "resourceVersion")}
        return self._write(payload, labels, kept)

    def _write(self, payload: Object, labels: Mapping[str, str], preconditions: Object) -> Revision:
        name, namespace = f"sh.helm.release.v1.{self.name}.v{payload['version']}", self.cluster.namespace
        own = {"owner": "helm", "name": self.name, "version": str(payload["version"])}
        labels = {**labels, **own, "status": payload["info"]["status"]}
        metadata, data = {"name": name, "labels": labels, **preconditions}, {"release": encode(payload)}
        body = {"metadata": metadata, "type": "helm.sh/release.v1", "data": data}
        method, path = ("PUT", SECRETS.path(namespace, name)) if preconditions else ("POST", SECRETS.path(namespace))

        def landed() -> Object | None:
            found = self.cluster.get(SECRETS, namespace, name)
            return found if found and found.get("data") == data else None

        return self._revision(self.context.retry.write(partial(self.cluster.api.call, method, path, body), landed))

    def _is_revision(self, secret: Object) -> bool:
        labels = labels_of(secret)
        ours = (labels.get("owner"), labels.get("name")) == ("helm", self.name)
        return ours and labels.get("version", "").isdecimal()

    def _revision(self, secret: Object) -> Revision:
        known = self._known.get(uid_of(secret))
        if known is None or known.secret["metadata"]["resourceVersion"] != secret["metadata"]["resourceVersion"]:
            known = self._known[uid_of(secret)] = Revision(secret, partial(self._load, secret))
        return known

    def _load(self, secret: Object) -> Object:
        whole = secret if "data" in secret else self.cluster.get(SECRETS, self.cluster.namespace, name_of(secret))
        if whole is None:
            raise Unreachable(f"the Secret {name_of(secret)} was deleted while it was being read")
        return decode(whole)

    def _parse(self, text: str) -> list[Part]:
        if text not in self._parsed:
            self._parsed[text] = parts_of(text, self.context.hide)
        return self._parsed[text]
