"""CustomResourceDefinitions. The server drops from every stored object what the schema no longer has."""

from collections.abc import Iterator, Mapping, Sequence

from deployer.contracts.values import Finding
from deployer.kube.client.api import ApiError
from deployer.kube.client.cluster import Cluster, Resource
from deployer.kube.health import builtin
from deployer.kube.kinds.base import ApplyContext, Change, Judged
from deployer.kube.objects import schemas
from deployer.kube.objects.field_sets import managers_of
from deployer.kube.objects.model import Object, Ref, dig, entries, replaced

DEFINITION = ("apiextensions.k8s.io", "CustomResourceDefinition")
_SCHEMA = ("schema", "openAPIV3Schema")
_NAMED = 5


class Definition(Judged):
    def __init__(self) -> None:
        super().__init__(builtin.definition)

    def preflight(self, change: Change, applier: ApplyContext) -> Sequence[Finding]:
        """It may be narrowed only where no object is the worse for it."""
        if not change.live or not (gone := lost(change.live, change.manifest)):
            return ()
        try:
            harm = next(_losses(change.live, change.manifest, applier.cluster, applier.bundle), None)
        except ApiError as error:
            harm = f"Its objects could not be listed, to see whether any uses that: {error.cause}"
        message = f"{change.ref} would be narrowed: it loses {', '.join(gone[:_NAMED])}. {harm}"
        return [Finding("delete-data", message)] if harm else []


def defined_type(definition: Object) -> tuple[str, str]:
    return str(dig(definition, "spec", "group")), str(dig(definition, "spec", "names", "kind"))


def not_undone(ref: Ref) -> str:
    return f"{ref} keeps what the release gave it, since objects may be stored with that"


def lost(live: Object, wanted: Object) -> list[str]:
    """The versions and fields that `live` has, and `wanted` lacks."""
    found = []
    for version, schema in _successors(live, wanted):
        if schema is None:
            found.append(f"the version {version}")
        else:
            found += schemas.misfits(schemas.example(_served(live)[version]), schema)
    return list(dict.fromkeys(found))


def widened(current: Object, earlier: Object) -> Object:
    """What a rollback applies: the definition as it is now, with whatever only the earlier one had."""
    before = {version["name"]: version for version in entries(earlier, "spec", "versions")}
    versions = []
    for version in entries(current, "spec", "versions"):
        old = before.pop(version["name"], version)
        schema = schemas.union(dig(version, *_SCHEMA, default={}), dig(old, *_SCHEMA, default={}))
        if version.get("storage") and not _is_converted(current):  # it stores what is written as any version
            schema = schemas.union(schema, _served(earlier).get(_storage(earlier), schema))
        versions.append({**replaced(version, _SCHEMA, schema), "served": version["served"] or old["served"]})
    versions += [{**version, "storage": False} for version in before.values()]
    return replaced(current, ("spec", "versions"), versions)


def _served(definition: Object) -> dict[str, Object]:
    versions = entries(definition, "spec", "versions")
    return {version["name"]: dig(version, *_SCHEMA, default={}) for version in versions if version.get("served")}


def _storage(definition: Object) -> str:
    return next((str(v["name"]) for v in entries(definition, "spec", "versions") if v.get("storage")), "")


def _is_converted(definition: Object) -> bool:
    return bool(dig(definition, "spec", "conversion", "strategy") == "Webhook")


def _successors(live: Object, wanted: Object) -> Iterator[tuple[str, Object | None]]:
    """Each version that is served now, with a schema that its objects must then fit; None if it goes."""
    old, new = _served(live), _served(wanted)
    yield from ((version, new.get(version)) for version in old)
    converted = _is_converted(wanted)
    if _storage(live) != _storage(wanted) and _storage(live) in old and _storage(wanted) in new and not converted:
        yield _storage(live), new[_storage(wanted)]


def _losses(live: Object, wanted: Object, cluster: Cluster, bundle: Mapping[Ref, Object]) -> Iterator[str]:
    """An object of the same bundle counts as its manifest has it. A status is its controller's to write again."""
    group, kind = defined_type(live)
    for version, schema in _successors(live, wanted):
        resource = Resource(f"{group}/{version}", kind, live["spec"]["names"]["plural"])
        for stored in cluster.items(resource, ""):
            ref = Ref.of(stored)
            item, where = bundle.get(ref, stored), f"{ref} in {ref.namespace}" if ref.namespace else str(ref)
            if schema is None:
                writers = [entry for entry in managers_of(item) if not entry.get("subresource")]
                if any(entry.get("apiVersion") == resource.api_version for entry in writers):
                    yield f"{where} is written as {version}"
            elif item["apiVersion"] == resource.api_version:
                given = schemas.without_defaults({**item, "status": None}, _served(live)[version])
                yield from (f"{where} has {path}" for path in schemas.misfits(given, schema))
