"""Finding the one object that a command with no plan names."""

from deployer.errors import Invalid, Problem
from deployer.kube.client.cluster import Cluster
from deployer.kube.objects.model import Object, Ref

_GROUPS = ("apps", "", "batch", "apps.openshift.io")


def stub_for(name: str, cluster: Cluster) -> Object:
    """KIND/NAME, such as `deploy/web` or `database.example.com/main`. A bare name is a Deployment's."""
    given, _, own_name = name.rpartition("/")
    kind, dot, group = (given or "deployment").lower().partition(".")
    for candidate in (group,) if dot else _GROUPS:
        for version in cluster.versions_of(candidate):
            for resource in cluster.served(version).values():
                if own_name.strip(".") and kind in (resource.kind.lower(), resource.plural, *resource.short_names):
                    return Ref(candidate, resource.kind, cluster.namespace * resource.namespaced, own_name).stub(
                        version
                    )
    raise Invalid(Problem(f"--name {name} names no object", hint="Give KIND/NAME, such as deployment/web"))
