"""Listing the live objects that might use a given one. Each kind is listed once, and only when it is asked about."""

from collections.abc import Collection, Iterator
from functools import partial

from deployer import parallel
from deployer.caching import cached_property
from deployer.errors import Refused
from deployer.kube.client.api import ApiError
from deployer.kube.client.cluster import Cluster, Resource
from deployer.kube.objects import mentions
from deployer.kube.objects.mentions import Users
from deployer.kube.objects.model import Object, Ref, entries, is_built_in
from deployer.kube.objects.references import CONFIG

_WITH_PODS = [
    *(("", kind) for kind in ("Pod", "ReplicationController")),
    *(("apps", kind) for kind in ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet")),
    *(("batch", kind) for kind in ("Job", "CronJob")),
    ("apps.openshift.io", "DeploymentConfig"),
]
_INGRESS = ("networking.k8s.io", "Ingress")
_ROUTES = [("route.openshift.io", "Route"), ("gateway.networking.k8s.io", "HTTPRoute")]
_BINDINGS = [("rbac.authorization.k8s.io", kind) for kind in ("RoleBinding", "ClusterRoleBinding")]
# For each built-in kind that can be referred to, the kinds that must be listed before one is deleted.
_USERS = {
    "ConfigMap": _WITH_PODS,
    "Secret": [*_WITH_PODS, _INGRESS, ("", "ServiceAccount")],
    "PersistentVolumeClaim": _WITH_PODS,
    "ServiceAccount": _WITH_PODS,
    "PriorityClass": _WITH_PODS,
    "Namespace": _WITH_PODS,
    "Service": [_INGRESS, *_ROUTES, ("apps", "StatefulSet")],
    "Role": _BINDINGS[:1],
    "ClusterRole": _BINDINGS,
    "PersistentVolume": [("", "PersistentVolumeClaim")],
    "StorageClass": [("", "PersistentVolumeClaim")],
}
# Rarer users, most of them outside any namespace. They are listed by an account that may.
_WEBHOOKS = [("admissionregistration.k8s.io", f"{kind}WebhookConfiguration") for kind in ("Mutating", "Validating")]
_RARE_USERS = {
    "ConfigMap": [_INGRESS, ("", "Service"), ("networking.k8s.io", "IngressClass")],
    "Secret": [("", "Service"), ("", "PersistentVolume"), ("storage.k8s.io", "StorageClass"), *_WEBHOOKS],
    "Service": [("apiregistration.k8s.io", "APIService"), *_WEBHOOKS],
}
# These groups compute their answers, or only show other objects again.
_VIEWS = ("metrics.k8s.io", "packages.operators.coreos.com", "project.openshift.io", "authorization.openshift.io")
_NOT_USERS = (*_VIEWS, "image.openshift.io", "oauth.openshift.io", "user.openshift.io", "wgpolicyk8s.io")


class Listing:
    """The objects of one kind, or the error that listing them gave."""

    def __init__(self, items: list[Object], error: Refused | None = None) -> None:
        self.items = {Ref.of(item): item for item in items}
        self.users = Users(items)
        self.error = error


class LiveUsers:
    def __init__(self, cluster: Cluster, names: Collection[str], *, strict: bool) -> None:
        """`names` are those of all the objects that will be asked about.

        With `strict`, a custom kind that cannot be listed might use any ConfigMap or Secret.
        """
        self._names = names
        self._cluster = cluster
        self._strict = strict
        self._listings: dict[tuple[Resource, str], Listing] = {}

    def of(self, ref: Ref) -> Iterator[Object]:
        """The likeliest come first. Raises `Refused` at the end, if a list that must be seen has failed."""
        if not is_built_in(ref.group):
            return
        namespace, errors = ref.name if ref.kind == "Namespace" else ref.namespace, []
        for listing, required in self._listings_for(ref, namespace):
            yield from (listing.items[user] for user in listing.users.of(ref))
            errors += [listing.error] if listing.error and required else []
        if errors:
            raise errors[0]

    def _listings_for(self, ref: Ref, namespace: str) -> Iterator[tuple[Listing, bool]]:
        for table, required in ((_USERS, True), (_RARE_USERS, False)):
            for kind in table.get(ref.kind, ()):
                if resource := self._cluster.resource_of(*kind):
                    yield self._listing(resource, namespace), required
        if ref.type in mentions.KINDS or ref.kind == "Namespace":
            resources, error = self._custom_resources
            found = parallel.each(partial(self._widest_listing, namespace), resources)
            yield from ((listing, self._strict and ref.type in CONFIG) for listing in (*found, Listing([], error)))

    def _widest_listing(self, namespace: str, resource: Resource) -> Listing:
        """A custom resource may name something in another namespace."""
        everywhere = self._listing(resource, "")
        forbidden = everywhere.error is not None and everywhere.error.reason == "forbidden"
        return self._listing(resource, namespace) if forbidden and resource.namespaced else everywhere

    def _listing(self, resource: Resource, namespace: str) -> Listing:
        if (resource, namespace) not in self._listings:
            try:
                found = Listing(list(mentions.containing(self._names, self._cluster.items(resource, namespace))))
            except Refused as error:
                gone = isinstance(error, ApiError) and error.code == 404  # its definition was deleted just now
                found = Listing([], None if gone else error)
            self._listings[resource, namespace] = found
        return self._listings[resource, namespace]

    @cached_property
    def _custom_resources(self) -> tuple[list[Resource], Refused | None]:
        """Every custom kind that can be listed, and why there may be more."""
        groups = entries(self._cluster.read("/apis"), "groups")
        custom = [group for group in groups if not (is_built_in(group["name"]) or group["name"].endswith(_NOT_USERS))]
        try:
            return [resource for found in parallel.each(self._kinds_in, custom) for resource in found], None
        except Refused as error:
            return [], error

    def _kinds_in(self, group: Object) -> list[Resource]:
        found: dict[str, Resource] = {}
        for version in (version["groupVersion"] for version in group["versions"]):  # the preferred one is first
            for kind in entries(self._cluster.read(f"/apis/{version}"), "resources"):
                if "/" not in kind["name"] and "list" in kind.get("verbs", ()):
                    found.setdefault(kind["kind"], Resource(version, kind["kind"], kind["name"], kind["namespaced"]))
        return list(found.values())
