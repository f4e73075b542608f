"""Finding the record, or the one object, that a command with no plan names."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from deployer.contracts.store import unpack
from deployer.contracts.values import Recorded
from deployer.errors import Invalid, Problem
from deployer.kube.client.api import ApiError
from deployer.kube.client.cluster import Cluster
from deployer.kube.client.store import list_records, state_name
from deployer.kube.objects.model import Object, Ref
from deployer.kube.objects.ownership import Owner

_GROUPS = ("apps", "", "batch", "apps.openshift.io")


class Subject(NamedTuple):
    """An object that is named alone shares the record and the lock of the step that deployed it."""

    owner: Owner
    stub: Object | None = None  # None for the whole step


def record_name(owner: Owner) -> str:
    return f"{owner.plan}/{owner.step}"


def records(cluster: Cluster, namespace: str | None) -> dict[Owner, Recorded]:
    """Those of `kubernetes` steps, which are stored under the names of their plan and step."""
    found = {}
    for record in list_records(cluster, namespace):
        with suppress(ValueError, KeyError, TypeError):  # a damaged one does not say whose it is
            content = unpack(record.text)
            owner = Owner(content["plan"], content.get("stored_as") or content["step"], record.namespace or "")
            if record.name == state_name(owner.plan, owner.step):
                found[owner] = replace(record, name=record_name(owner))
    return found


def resolve(name: str, cluster: Cluster) -> Subject:
    """PLAN/STEP, PLAN, or an object as KIND/NAME. A bare name may also be a Deployment's."""
    policy = cluster.context.policy
    if (step := policy.recorded_step) and not policy.local_state:  # it may have been destroyed since
        return Subject(Owner(name.removesuffix(f"/{step}"), step, cluster.namespace))
    known: dict[Owner, Recorded] = {}
    with suppress(ApiError):  # an object can be named without the right to list records
        known = records(cluster, cluster.namespace)
    renamed = [owner for owner, record in known.items() if name == f"{owner.plan}/{unpack(record.text).get('step')}"]
    if exact := [owner for owner in known if record_name(owner) == name] or renamed:
        return Subject(exact[0])
    owners = [owner for owner in known if owner.plan == name]
    stub = _stub_for(name, cluster)
    live = cluster.find(Ref.of(stub)) if stub else None
    theirs = Owner.of(live) if live else _last_owner(Ref.of(stub), known) if stub and not owners else None
    if len(owners) == 1 and (live is None or theirs == owners[0]):
        return Subject(owners[0])
    if owners and theirs not in owners:
        choices = [*map(record_name, owners), *([f"deployment/{name}"] if live else [])]
        raise Invalid(Problem(f"--name {name} could mean {' or '.join(choices)}", hint="Give one of those"))
    if stub is None:
        hint = "Give a name that `deployer list` shows, or KIND/NAME such as deployment/web"
        raise Invalid(Problem(f"--name {name} names no record and no object", hint=hint))
    ref = Ref.of(stub)
    is_here = theirs and theirs.namespace == cluster.namespace
    return Subject(theirs if theirs and is_here else Owner(ref.kind, ref.name, cluster.namespace), stub)


def _last_owner(ref: Ref, known: Mapping[Owner, Recorded]) -> Owner | None:
    """A deleted object has taken its mark with it."""
    owners = [owner for owner, record in known.items() if ref.id in unpack(record.text).get("owned", ())]
    return owners[0] if len(owners) == 1 else None


def _stub_for(name: str, cluster: Cluster) -> Object | None:
    """Such as `deploy/web` or `database.example.com/main`."""
    given, _, own_name = name.rpartition("/")
    kind, dot, group = (given or "deployment").lower().partition(".")
    for candidate in (group,) if dot else _GROUPS:
        for version in cluster.versions_of(candidate):
            for resource in cluster.served(version).values():
                if own_name.strip(".") and kind in (resource.kind.lower(), resource.plural, *resource.short_names):
                    namespace = cluster.namespace if resource.namespaced else ""
                    return Ref(candidate, resource.kind, namespace, own_name).stub(version)
    return None
