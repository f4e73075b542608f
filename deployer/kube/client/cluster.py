"""Reading and writing objects of any kind, with retries."""

import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple
from urllib.parse import quote

from deployer import parallel
from deployer.contracts.context import Context
from deployer.contracts.values import Observation, State
from deployer.errors import Transient
from deployer.kube.client.api import JSON, Api, ApiError
from deployer.kube.client.kubeconfig import resolve
from deployer.kube.objects.model import Object, Ref, dig, entries, group_of, is_terminating, name_of, uid_of
from deployer.kube.objects.ownership import MANAGER
from deployer.kube.settings import ClusterSettings

_PAGE = 500
_FEW = 8  # more objects of one kind than this are listed, not fetched one by one
_METADATA = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,{JSON}"


class Resource(NamedTuple):
    """A kind as one version of the API serves it."""

    api_version: str
    kind: str
    plural: str
    namespaced: bool = True
    has_status: bool = False
    short_names: tuple[str, ...] = ()

    def path(self, namespace: str = "", name: str = "") -> str:
        collection = _collection(self.api_version, namespace if self.namespaced else "", self.plural)
        return f"{collection}/{quote(name, safe='')}" if name else collection


PODS = Resource("v1", "Pod", "pods")
EVENTS = Resource("v1", "Event", "events")
SECRETS = Resource("v1", "Secret", "secrets")
SERVICES = Resource("v1", "Service", "services")
CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")
CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas")
NODES = Resource("v1", "Node", "nodes", namespaced=False)
NAMESPACES = Resource("v1", "Namespace", "namespaces", namespaced=False)
REPLICA_SETS = Resource("apps/v1", "ReplicaSet", "replicasets")
DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments")
STATEFUL_SETS = Resource("apps/v1", "StatefulSet", "statefulsets")


def _root(api_version: str) -> str:
    return "/api/v1" if api_version == "v1" else f"/apis/{quote(api_version)}"


@lru_cache
def _collection(api_version: str, namespace: str, plural: str) -> str:
    parts = ("namespaces", namespace, plural) if namespace else (plural,)
    return "/".join([_root(api_version), *(quote(part, safe="") for part in parts)])


class Cluster:
    """Only a 404 ever reads as "does not exist"; every other failure is raised."""

    def __init__(self, settings: ClusterSettings, context: Context) -> None:
        self.context = context
        self.connection = resolve(settings, context.sources)
        self.namespace = self.connection.namespace
        self.api = Api(self.connection, context)
        self.hidden: set[tuple[str, Ref]] = set()  # pods, and the Secrets that were masked for them
        self._served: dict[str, dict[str, Resource]] = {}
        self._versions: dict[str, list[str]] = {"": ["v1"]}
        self._discovering = threading.RLock()

    def read(self, path: str, query: Mapping[str, Any] | None = None) -> Object | None:
        try:
            return self.context.retry.read(lambda: self.api.call("GET", path, query=query))
        except ApiError as error:
            if error.code != 404:
                raise
        return None

    def served(self, api_version: str) -> dict[str, Resource]:
        with self._discovering:
            if api_version not in self._served:
                listed = {found["name"]: found for found in entries(self.read(_root(api_version)), "resources")}
                self._served[api_version] = {
                    found["kind"]: Resource(
                        api_version,
                        found["kind"],
                        plural,
                        found["namespaced"],
                        f"{plural}/status" in listed,
                        tuple(found.get("shortNames", ())),
                    )
                    for plural, found in listed.items()
                    if "/" not in plural
                }
            return self._served[api_version]

    def rediscover(self) -> None:
        with self._discovering:
            self._served, self._versions = {}, {"": ["v1"]}

    def resource(self, manifest: Object) -> Resource | None:
        """None if the server does not serve that version of its kind."""
        return self.served(manifest["apiVersion"]).get(manifest["kind"])

    def resource_of(self, group: str, kind: str) -> Resource | None:
        """In the version that the server prefers."""
        return next((found for version in self.versions_of(group) if (found := self.served(version).get(kind))), None)

    def versions_of(self, group: str) -> list[str]:
        with self._discovering:
            if group not in self._versions:
                versions = entries(self.read(f"/apis/{quote(group, safe='')}"), "versions")
                self._versions[group] = [version["groupVersion"] for version in versions]
            return self._versions[group]

    def placed(self, manifests: Iterable[Object]) -> list[Object]:
        """Each with the namespace that it will be in, or with none if its kind has none."""
        manifests = list(manifests)
        defined = {
            (dig(m, "spec", "group"), dig(m, "spec", "names", "kind")): dig(m, "spec", "scope") != "Cluster"
            for m in manifests
            if m["kind"] == "CustomResourceDefinition"
        }

        def place(manifest: Object) -> Object:
            resource, metadata = self.resource(manifest), dict(manifest["metadata"])
            namespace = metadata.pop("namespace", None) or self.namespace
            kind = group_of(manifest["apiVersion"]), manifest["kind"]
            namespaced = resource.namespaced if resource else defined.get(kind, True)
            return {**manifest, "metadata": {**metadata, "namespace": namespace} if namespaced else metadata}

        return [place(manifest) for manifest in manifests]

    def get(self, resource: Resource, namespace: str, name: str) -> Object | None:
        return self.read(resource.path(namespace, name))

    def find(self, ref: Ref) -> Object | None:
        resource = self.resource_of(*ref.type)
        return self.get(resource, ref.namespace, ref.name) if resource else None

    def items(
        self, resource: Resource, namespace: str, labels: str = "", fields: str = "", *, metadata_only: bool = False
    ) -> Iterator[Object]:
        query = {"labelSelector": labels, "fieldSelector": fields, "limit": _PAGE}
        headers = {"Accept": _METADATA} if metadata_only else None
        ask = partial(self.api.call, "GET", resource.path(namespace), query=query, headers=headers)
        seen: set[str | None] = set()
        while True:
            try:
                page = self.context.retry.read(ask)
            except ApiError as error:
                if error.code != 410 or not query.pop("continue", None):
                    raise
                del query["limit"]  # the token has expired, and one for a second attempt might too
                continue
            for item in entries(page, "items"):
                if "limit" in query or uid_of(item) not in seen:
                    seen.add(uid_of(item))
                    yield {**item, "apiVersion": resource.api_version, "kind": resource.kind}
            if not (token := dig(page, "metadata", "continue")):
                return
            query["continue"] = token

    def fetch(self, manifests: Iterable[Object]) -> dict[Ref, Object]:
        """The live objects of those that exist, in few requests."""
        wanted: dict[tuple[Resource, str], set[str]] = defaultdict(set)
        for manifest in manifests:
            ref = Ref.of(manifest)
            if resource := self.resource(manifest) or self.resource_of(*ref.type):
                wanted[resource, ref.namespace].add(ref.name)

        def read(job: tuple[Resource, str, set[str]]) -> list[Object]:
            resource, namespace, names = job
            if len(names) > _FEW:
                with suppress(ApiError):  # a Role may grant names only
                    return [item for item in self.items(resource, namespace) if name_of(item) in names]
            return [found for name in names if (found := self.get(resource, namespace, name))]

        jobs = [
            (resource, namespace, batch)
            for (resource, namespace), names in wanted.items()
            for batch in ([names] if len(names) > _FEW else [{name} for name in names])
        ]
        return {Ref.of(item): item for found in parallel.each(read, jobs) for item in found}

    def path_of(self, item: Object) -> str:
        """Raises `Transient` for an unknown kind: a new definition takes a moment to be served."""
        if (resource := self.resource(item)) is None:
            self.rediscover()
            raise Transient(f"the server has no kind {item['kind']} in {item['apiVersion']}")
        return resource.path(item["metadata"].get("namespace", ""), name_of(item))

    def apply(self, manifest: Object, *, force: bool = False, dry_run: bool = False) -> Object:
        """Server-side apply, as the whole of our intent for that object."""
        # An apply always refuses an unknown field. `Strict` would only parse the body again, to find repeated keys.
        query = {"fieldManager": MANAGER, "fieldValidation": "Ignore", "force": "true" if force else ""}
        query["dryRun"] = "All" if dry_run else ""
        headers = {"Content-Type": "application/apply-patch+yaml"}
        retry = self.context.retry.read if dry_run else self.context.retry.write
        return retry(lambda: self.api.call("PATCH", self.path_of(manifest), manifest, query, headers))

    def skips_dry_run(self, error: ApiError) -> bool:
        """Whether `diff` goes on without this dry run, which the server denies to an account that may only read."""
        denied = re.search(r'cannot (?:create|patch|update) resource "(.+?)"', error.cause)
        if not (denied and error.code == 403 and self.context.policy.previews):
            return False
        self.context.warn(f"this account may not change {denied[1]}, so the server has not validated those changes")
        return True

    def patch(self, item: Object, changes: Object) -> Object | None:
        """A merge patch of that very object; None if it is gone. `changes` must be safe to send twice."""
        body = {**changes, "metadata": {"uid": uid_of(item), **changes.get("metadata", {})}}
        query, headers = {"fieldManager": MANAGER}, {"Content-Type": "application/merge-patch+json"}
        try:
            return self.context.retry.write(lambda: self.api.call("PATCH", self.path_of(item), body, query, headers))
        except ApiError as error:
            if error.code != 404 and not (error.code in (409, 422) and self.is_gone(item)):
                raise
        return None

    def delete(self, item: Object, propagation: str = "Background") -> None:
        """That very object, and not a later one of the same name."""
        body = {"preconditions": {"uid": uid_of(item)}, "propagationPolicy": propagation}
        try:
            self.context.retry.write(lambda: self.api.call("DELETE", self.path_of(item), body))
        except ApiError as error:
            if error.code != 404 and not (error.code == 409 and self.is_gone(item)):
                raise

    def is_gone(self, item: Object) -> bool:
        return uid_of(self.find(Ref.of(item))) != uid_of(item)

    def await_gone(self, items: Iterable[Object]) -> None:
        """Finalizers are waited for, and never removed."""
        left = list(items)

        def look() -> Observation:
            live = self.fetch(left)
            left[:] = [live[Ref.of(item)] for item in left if uid_of(live.get(Ref.of(item))) == uid_of(item)]
            if not left:
                return Observation(State.HEALTHY, "gone")
            finalizers = ", ".join(dig(left[0], "metadata", "finalizers", default=()))
            held = f" (finalizers: {finalizers})" if finalizers and is_terminating(left[0]) else ""
            grace = max(dig(item, "metadata", "deletionGracePeriodSeconds", default=0) for item in left)
            summary = f"waiting for {Ref.of(left[0])} to go{held}"
            return Observation(State.PROGRESSING, summary, progress=len(left), timeout=grace + 120)

        if look().state is not State.HEALTHY:
            self.context.wait(look, poll=1)
