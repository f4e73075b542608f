"""The sets of manifests that a rollback needs, kept beside the record."""

import base64
import json
import zlib
from collections.abc import Collection, Iterable
from pathlib import Path

from deployer import parallel
from deployer.contracts.values import digest
from deployer.errors import Refused
from deployer.files import write_atomically
from deployer.kube.client.cluster import SECRETS, Cluster
from deployer.kube.client.store import STATE_LABEL
from deployer.kube.objects import order
from deployer.kube.objects.manifests import hide_secret
from deployer.kube.objects.model import Object, Ref, annotation, labels_of, replaced

Bundle = dict[Ref, Object]

WITHHELD = "withheld"  # in a manifest of which only the name was kept: the digest of the whole
_CHUNK_BYTES = 750_000
_BUNDLE_LABEL = "deployer/bundle"
_PARTS = "deployer/parts"


def bundle_of(manifests: Iterable[Object]) -> Bundle:
    return {Ref.of(manifest): manifest for manifest in manifests}


def id_of(bundle: Bundle) -> str:
    return digest([bundle[ref] for ref in sorted(bundle)])[:20]


class Bundles:
    """Each is compressed, cut to a Secret's size, and named for its content."""

    def __init__(self, cluster: Cluster, name: str) -> None:
        self._cluster = cluster
        self._name = name
        self._known: dict[str, Bundle] = {}

    def know(self, bundle: Bundle) -> str:
        """Its ID, by which this process can load it."""
        self._known[id := id_of(bundle)] = bundle
        return id

    def save(self, id: str) -> str:
        self._write(id, self._known[id])
        return id

    def load(self, id: str) -> Bundle:
        if id not in self._known:
            try:
                manifests = json.loads(zlib.decompress(self._read(id)))
            except (zlib.error, ValueError, KeyError, OSError) as error:
                cause = f"the stored manifests of version {id[:8]} are missing or damaged ({self._name}.{id})"
                raise Refused("lost-manifests", cause) from error
            for manifest in manifests:
                hide_secret(manifest, self._cluster.context.hide)
            self._known[id] = bundle_of(manifests)
        return self._known[id]

    def keep_only(self, ids: Collection[str]) -> None:
        cluster, ours = self._cluster, f"{STATE_LABEL}={self._name},{_BUNDLE_LABEL}"
        parts = cluster.items(SECRETS, cluster.namespace, ours, metadata_only=True)
        parallel.each(cluster.delete, [part for part in parts if labels_of(part)[_BUNDLE_LABEL] not in ids])

    def _write(self, id: str, bundle: Bundle) -> None:
        packed = _packed(bundle.values())
        chunks = [packed[start : start + _CHUNK_BYTES] for start in range(0, len(packed), _CHUNK_BYTES)]
        for number, chunk in enumerate(chunks):
            metadata = {
                "name": f"{self._name}.{id}.{number}",
                "namespace": self._cluster.namespace,
                "labels": {STATE_LABEL: self._name, _BUNDLE_LABEL: id},
                "annotations": {_PARTS: str(len(chunks))},
            }
            content = {"type": "deployer/bundle", "data": {"part": base64.b64encode(chunk).decode()}}
            self._cluster.apply({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, **content}, force=True)

    def _read(self, id: str) -> bytes:
        def part(number: int) -> Object:
            return self._cluster.get(SECRETS, self._cluster.namespace, f"{self._name}.{id}.{number}") or {}

        first = part(0)
        parts = [first, *parallel.each(part, range(1, int(annotation(first, _PARTS) or 1)))]
        return b"".join(base64.b64decode(found["data"]["part"]) for found in parts)


class LocalBundles(Bundles):
    """For `state: local`. No file may hold a secret, so an object that has one is kept by name only."""

    def __init__(self, cluster: Cluster, name: str, folder: Path) -> None:
        super().__init__(cluster, name)
        self._folder = folder / "bundles"
        self._withheld: set[Ref] = set()  # what had a secret may still have that one, which is no longer declared

    def load(self, id: str) -> Bundle:
        bundle = super().load(id)
        self._withheld |= {ref for ref, manifest in bundle.items() if WITHHELD in manifest}
        return bundle

    def keep_only(self, ids: Collection[str]) -> None:
        for file in self._folder.glob("*"):
            if file.name not in ids:
                file.unlink()

    def _write(self, id: str, bundle: Bundle) -> None:
        masker = self._cluster.context.reporter.masker

        def storable(manifest: Object) -> Object:
            text = json.dumps(manifest)
            secret = manifest["kind"] == "Secret" or masker.is_secret(manifest) or masker.text(text) != text
            if WITHHELD in manifest or not (secret or Ref.of(manifest) in self._withheld):
                return manifest
            stub = Ref.of(manifest).stub(manifest["apiVersion"])
            stub = replaced(stub, ("metadata", "annotations"), order.annotations_of(manifest) or None)
            return {**stub, WITHHELD: digest(manifest)}

        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            write_atomically(self._folder / id, _packed(map(storable, bundle.values())))
        except OSError as error:
            raise Refused("state-directory", f"cannot keep the manifests in {self._folder}: {error}") from error

    def _read(self, id: str) -> bytes:
        return (self._folder / id).read_bytes()


def _packed(manifests: Iterable[Object]) -> bytes:
    return zlib.compress(json.dumps(sorted(manifests, key=Ref.of), sort_keys=True).encode())
