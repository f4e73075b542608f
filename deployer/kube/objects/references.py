"""Which other objects an object names, and so needs."""

from collections.abc import Iterator
from typing import Any

from deployer.kube.objects.model import Object, Ref, containers_of, dig, entries, pod_template

CONFIG = (("", "ConfigMap"), ("", "Secret"))
# A kind, and the mapping and key at which its name stands.
Mention = tuple[str, Any, str]


def pod_mentions(spec: Object) -> Iterator[Mention]:
    for kind, holder, key in _pod_places(spec):
        if isinstance(dig(holder, key), str):
            yield kind, holder, key


def _pod_places(spec: Object) -> Iterator[Mention]:
    yield "ServiceAccount", spec, "serviceAccountName"
    yield "ServiceAccount", spec, "serviceAccount"
    yield from (("Secret", secret, "name") for secret in entries(spec, "imagePullSecrets"))
    for volume in entries(spec, "volumes"):
        yield "PersistentVolumeClaim", volume.get("persistentVolumeClaim"), "claimName"
        for source in (volume, *entries(volume, "projected", "sources")):
            yield "ConfigMap", source.get("configMap"), "name"
            yield "Secret", source.get("secret"), "name"
        for driver in volume.values():
            yield "Secret", driver, "secretName"
            yield from (("Secret", dig(driver, key), "name") for key in ("secretRef", "nodePublishSecretRef"))
    for container in containers_of(spec):
        for variable in entries(container, "env"):
            yield "ConfigMap", dig(variable, "valueFrom", "configMapKeyRef"), "name"
            yield "Secret", dig(variable, "valueFrom", "secretKeyRef"), "name"
        for source in entries(container, "envFrom"):
            yield "ConfigMap", source.get("configMapRef"), "name"
            yield "Secret", source.get("secretRef"), "name"


def needs(item: Object) -> set[Ref]:
    namespace, spec = Ref.of(item).namespace, dig(pod_template(item), "spec", default={})
    found = {Ref("", kind, namespace, holder[key]) for kind, holder, key in pod_mentions(spec)}
    found.add(Ref("scheduling.k8s.io", "PriorityClass", "", str(spec.get("priorityClassName"))))
    found.add(Ref("", "Namespace", "", namespace))
    found |= {Ref("", kind, namespace, str(name)) for kind, name in _other_mentions(item) if name}
    if isinstance(role := item.get("roleRef"), dict):
        where = namespace if role.get("kind") == "Role" else ""
        found.add(Ref("rbac.authorization.k8s.io", str(role.get("kind")), where, str(role.get("name"))))
    if item["kind"] == "PersistentVolumeClaim":
        found.add(Ref("", "PersistentVolume", "", str(dig(item, "spec", "volumeName"))))
        found.add(Ref("storage.k8s.io", "StorageClass", "", str(dig(item, "spec", "storageClassName"))))
    return found


def _other_mentions(item: Object) -> Iterator[tuple[str, Any]]:
    spec = item.get("spec")
    if item["kind"] == "StatefulSet":
        yield "Service", dig(spec, "serviceName")
    elif item["kind"] == "ServiceAccount":
        yield from (("Secret", s.get("name")) for key in ("secrets", "imagePullSecrets") for s in entries(item, key))
    elif item["kind"] == "Ingress":
        yield from (("Secret", tls.get("secretName")) for tls in entries(spec, "tls"))
        paths = [path for rule in entries(spec, "rules") for path in entries(rule, "http", "paths")]
        for backend in (dig(spec, "defaultBackend"), *(path.get("backend") for path in paths)):
            yield "Service", dig(backend, "service", "name")
    elif item["kind"] == "Route":
        yield from (("Service", dig(to, "name")) for to in (dig(spec, "to"), *entries(spec, "alternateBackends")))
    elif item["kind"] == "HTTPRoute":
        yield from (("Service", to.get("name")) for r in entries(spec, "rules") for to in entries(r, "backendRefs"))


def config_of(item: Object) -> set[Ref]:
    """The ConfigMaps and Secrets that its pods read."""
    return {ref for ref in needs(item) if ref.type in CONFIG} if pod_template(item) else set()
