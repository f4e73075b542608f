"""OpenShift's kinds as custom resources, with the defaults and the merge keys that a schema can express."""

from testkit.waiting import eventually

_ROOT = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def _object(default=None, **properties):
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True, "properties": properties}
    return schema if default is None else {**schema, "default": default}


def _by_name(**properties):
    item = {**_object(name={"type": "string"}, **properties), "required": ["name"]}
    return {"type": "array", "items": item, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]}


_CONTAINERS = _by_name(env=_by_name(), imagePullPolicy={"type": "string", "default": "IfNotPresent"})
_CONFIG = _object(
    replicas={"type": "integer", "default": 0},
    triggers={"type": "array", "items": _object(), "default": [{"type": "ConfigChange"}]},
    strategy=_object({}, type={"type": "string", "default": "Rolling"}),
    template=_object(spec=_object(containers=_CONTAINERS, initContainers=_CONTAINERS)),
)
_KINDS = [
    ("apps.openshift.io", "DeploymentConfig", ["dc"], _CONFIG),
    ("image.openshift.io", "ImageStream", ["is"], _object(tags=_by_name())),
    ("route.openshift.io", "Route", [], _object()),
]


def install(kube):
    """They stay for the life of the cluster, since other tests may be using them."""
    for group, kind, short_names, spec in _KINDS:
        plural = f"{kind.lower()}s"
        schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec, "status": _object()}}}
        version = {"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}, "schema": schema}
        names = {"kind": kind, "plural": plural, "shortNames": short_names}
        definition = {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{plural}.{group}"},
            "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": [version]},
        }
        if not kube.api("GET", f"{_ROOT}/{plural}.{group}"):
            kube.apply(definition, flags=["--server-side"])
        eventually(lambda group=group: kube.api("GET", f"/apis/{group}/v1"))
