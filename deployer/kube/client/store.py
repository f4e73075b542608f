"""The record in a Secret, and the lock in a Lease."""

import base64
import json
import re
from collections.abc import Callable
from datetime import UTC, datetime

from deployer.contracts.store import Conflict, Slot, Store, Stored
from deployer.contracts.values import Recorded, digest
from deployer.errors import Refused
from deployer.kube.client.api import ApiError
from deployer.kube.client.cluster import SECRETS, Cluster, Resource
from deployer.kube.objects.model import Object, annotation, dig, name_of, uid_of
from deployer.quoting import to_base64

LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases")
STATE_LABEL = "deployer/state"  # on all that deployer keeps for itself; the value is the store's name
_SIBLING_LABEL = "deployer/sibling"  # on the record of a step that runs outside the cluster
_RECORD_TYPE = "deployer/record"
_HOLDER = "deployer/holder"
_RESOURCES = {"record": SECRETS, "lock": LEASES}


def state_name(*key: str) -> str:
    """A name that is readable, unique for the key, and valid as a label's value."""
    readable = re.sub(r"[^a-z0-9]+", "-", "-".join(key).lower())[:36].strip("-")
    return "-".join(filter(None, ("deployer", readable, digest(key)[:10])))


def list_records(cluster: Cluster, namespace: str | None) -> list[Recorded]:
    """The records in one namespace, or in all. Each has its Secret's name, which `state_name` made."""
    try:
        secrets = cluster.items(SECRETS, namespace or "", f"{STATE_LABEL},!{_SIBLING_LABEL}", f"type={_RECORD_TYPE}")
        return [Recorded(name_of(item), item["metadata"]["namespace"], _stored(item).text) for item in secrets]
    except ApiError as error:
        if error.code == 403 and not namespace:
            raise Refused("forbidden", f"{error.cause}\nGive --namespace to look in one namespace only") from error
        raise


class ClusterStore(Store):
    """`namespace` gives the manifest of the store's namespace, if that may be created."""

    def __init__(self, cluster: Cluster, name: str, namespace: Callable[[], Object | None] = lambda: None) -> None:
        self._cluster = cluster
        self._api = cluster.api
        self._namespace = cluster.namespace
        self._name = name
        self._namespace_manifest = namespace
        self._labels = {STATE_LABEL: name}

    def sibling(self, name: str) -> Store:
        """Another record and lock in this namespace. Only `name` decides which, so every store there finds it."""
        store = ClusterStore(self._cluster, state_name("outside", "step", name), self._namespace_manifest)
        store._labels[_SIBLING_LABEL] = "true"
        return store

    @property
    def knows_the_time(self) -> bool:
        return self._api.knows_the_time

    def now(self) -> float:
        return self._api.now()

    def read(self, slot: Slot) -> Stored | None:
        try:
            return _stored(self._api.call("GET", self._path(slot)))
        except ApiError as error:
            if error.code == 404:
                return None
            raise self._explained(error) from error

    def write(self, slot: Slot, text: str, replaces: Stored | None) -> Stored:
        metadata: Object = {"name": self._name, "labels": self._labels}
        body: Object = {"metadata": metadata}
        if slot == "record":
            body |= {"type": _RECORD_TYPE, "data": {"record": to_base64(text)}}
        else:
            metadata["annotations"], body["spec"] = {_HOLDER: text}, _lease_spec(text)
        try:
            if replaces is None:
                return _stored(self._create(slot, body))
            metadata |= _preconditions(replaces)
            return _stored(self._api.call("PUT", self._path(slot), body))
        except ApiError as error:
            if error.code == 409 or (error.code == 404 and replaces):
                raise Conflict from error
            raise self._explained(error) from error

    def delete(self, slot: Slot, stored: Stored) -> None:
        try:
            self._api.call("DELETE", self._path(slot), {"preconditions": _preconditions(stored)})
        except ApiError as error:
            if error.code == 409:
                raise Conflict from error
            if error.code != 404:
                raise self._explained(error) from error

    def _path(self, slot: Slot) -> str:
        return _RESOURCES[slot].path(self._namespace, self._name)

    def _create(self, slot: Slot, body: Object) -> Object:
        path = _RESOURCES[slot].path(self._namespace)
        try:
            return self._api.call("POST", path, body)
        except ApiError as error:
            if error.code != 404 or (manifest := self._namespace_manifest()) is None:
                raise
        # The lock comes before everything else, and has to be somewhere.
        query, headers = {"fieldManager": "deployer"}, {"Content-Type": "application/apply-patch+yaml"}
        self._api.call("PATCH", f"/api/v1/namespaces/{self._namespace}", manifest, query, headers)
        return self._api.call("POST", path, body)

    def _explained(self, error: ApiError) -> Refused:
        if error.code == 404:
            advice = "Create it, or add it to the manifests"
            return Refused("no-namespace", f"the namespace {self._namespace} does not exist. {advice}")
        if error.code == 403 and "being terminated" in error.cause:
            return Refused("no-namespace", f"the namespace {self._namespace} is being deleted", retryable=True)
        if error.code == 403:
            need = "The record and the lock need get, create, update and delete on secrets and leases"
            return Refused("forbidden", f"{error.cause}\n{need}; `state: local` in the plan does without them")
        return error


def _stored(item: Object) -> Stored:
    text = annotation(item, _HOLDER) or base64.b64decode(dig(item, "data", "record", default="")).decode(
        errors="replace"
    )
    return Stored(text, f"{uid_of(item)} {item['metadata']['resourceVersion']}")


def _preconditions(stored: Stored) -> Object:
    return dict(zip(("uid", "resourceVersion"), stored.revision.split(), strict=True))


def _lease_spec(text: str) -> Object:
    """The holder again, where `kubectl get lease` shows it."""
    holder = json.loads(text)

    def stamp(key: str) -> str:
        return datetime.fromtimestamp(holder[key], UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")

    return {
        "holderIdentity": f"{holder['who']} ({holder['id']})",
        "leaseDurationSeconds": max(1, round(holder["seconds"])),
        "acquireTime": stamp("since"),
        "renewTime": stamp("renewed"),
    }
