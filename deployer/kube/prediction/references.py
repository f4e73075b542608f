"""What a pod needs and will not find, and what in a plan may yet make it. Nothing here does I/O."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from deployer.kube.health import requirements
from deployer.kube.health.requirements import Requirement
from deployer.kube.kinds.base import Change
from deployer.kube.objects.model import Object, Ref, dig, entries, is_built_in, mapping, name_of, pod_template
from deployer.kube.objects.references import CONFIG, needs, pod_mentions
from deployer.kube.objects.traits import is_one_off, is_stateless
from deployer.kube.prediction.rollouts import Obstacle, Rollout, account_of, is_due
from deployer.messages import join_names

# Labels and annotations that ask no controller for anything.
_INERT = re.compile(r"[^./]*(/|$)|((app|kubectl)\.kubernetes\.io|(meta\.)?helm\.sh|argocd\.argoproj\.io)/")
_ASKS_FOR_CONFIG = re.compile(r"secret|cert|tls|vault|password|credential|generat|replicat|reflect", re.I)
_WRITES = ("*", "create", "update", "patch")
_WORD = re.compile(r"[\w.-]+")


def needed_by(rollout: Rollout) -> list[Requirement]:
    """The cluster gives every namespace its default account."""
    found = requirements.of(rollout.workload)
    return [needed for needed in found if (needed.ref.kind, needed.ref.name) != ("ServiceAccount", "default")]


def still_names(admitted: Object, ref: Ref) -> bool:
    """A webhook may take a reference out of a pod, to fill in the value by other means."""
    return ref.type not in CONFIG or any(
        (k, holder[key]) == (ref.kind, ref.name) for k, holder, key in pod_mentions(admitted)
    )


def in_own_config(rollout: Rollout, needed: Requirement, config: Change, plan: Sequence[Change]) -> Obstacle | None:
    """A key that the step's own ConfigMap or Secret will not have."""
    lacking = [key for key in needed.keys if key not in _keys_after(config)]
    if not lacking or _is_filled_by_others(config.manifest) or _may_write(needed.ref, rollout, plan):
        return None
    return _no_key(rollout, needed.ref, lacking, f"as this step has it, with {_list_keys(_keys_after(config))}")


def in_cluster(rollout: Rollout, needed: Requirement, found: Object | None, plan: Sequence[Change]) -> Obstacle | None:
    """Something that is not the step's own, and so may still arrive."""
    ref, lacking = needed.ref, [key for key in needed.keys if key not in _keys(found)]
    if (found and not lacking) or _may_make(ref, rollout, plan):
        return None
    if found:
        return _no_key(rollout, ref, lacking, f"which has {_list_keys(_keys(found))}")._replace(pending=True)
    where = f" in the namespace {ref.namespace}" if ref.namespace else ""
    text = f'{rollout.ref} cannot start its pods: {ref.kind} "{ref.name}" not found{where}'
    return Obstacle(rollout.ref, ref.id, f"{text}. Create it, or correct the reference", pending=True)


def _no_key(rollout: Rollout, ref: Ref, lacking: Sequence[str], detail: str) -> Obstacle:
    text = f"{rollout.ref} cannot start its pods: couldn't find key {', '.join(lacking)} in {ref}, {detail}"
    return Obstacle(rollout.ref, ref.id, f"{text}. Add the missing key, or correct the reference")


def _list_keys(keys: set[str]) -> str:
    return f"only {join_names(sorted(keys))}" if keys else "no keys"


def _keys(config: Object | None) -> set[str]:
    return {str(key) for part in ("data", "binaryData", "stringData") for key in mapping(config, part)}


def _keys_after(config: Change) -> set[str]:
    """Others' keys stay. A dry run also keeps those that Helm wrote client-side, which Helm will remove."""
    helms: set[str] = set()
    others: set[str] = set()
    for entry in entries(config.live, "metadata", "managedFields"):
        keys = {key[2:] for part in ("f:data", "f:binaryData") for key in mapping(entry, "fieldsV1", part)}
        (helms if entry.get("manager") == "helm" else others).update(keys)
    dropped = helms - others if is_due(config) else set()
    return _keys(config.manifest) | (_keys(config.result or config.live) - dropped)


def _is_filled_by_others(config: Object) -> bool:
    """As a token is, or an object that is marked for a CA bundle or a generated password."""
    is_token = config.get("type") == "kubernetes.io/service-account-token"
    return is_token or any(_marks(config, "labels")) or any(_marks(config, "annotations"))


def _marks(item: Object, part: str) -> Iterator[tuple[str, Any]]:
    for holder in (item, pod_template(item)):
        yield from ((k, v) for k, v in mapping(holder, "metadata", part).items() if not _INERT.match(str(k)))


def _may_make(ref: Ref, user: Rollout, plan: Sequence[Change]) -> bool:
    """Whether applying the plan may bring it about, so that waiting beforehand would be in vain."""
    if ref.type in CONFIG and any("csi" in volume for volume in entries(user.spec, "volumes")):
        return True  # the Secrets Store driver makes its Secrets once a pod mounts the volume
    return _may_write(ref, user, plan) or any(_leads_to(ref, change) for change in plan)


def _leads_to(ref: Ref, change: Change) -> bool:
    item, own = change.manifest, change.ref
    if not is_built_in(own.group) and not pod_template(item):
        return not is_stateless(*own.type)
    if not is_due(change):
        return False
    if own.kind == "Namespace":
        return own.name == ref.namespace
    if ref.kind == "PersistentVolumeClaim":
        claims = entries(item, "spec", "volumeClaimTemplates")
        if any(ref.name.startswith(f"{dig(claim, 'metadata', 'name')}-{own.name}-") for claim in claims):
            return True
    keys = (key for part in ("labels", "annotations") for key, _ in _marks(item, part))
    if ref.type in CONFIG and any(map(_ASKS_FOR_CONFIG.search, keys)):
        return True
    if not pod_template(item):
        return ref in needs(item)  # as an Ingress does the Secret of its certificate
    return is_one_off(item) and all(needed.ref != ref for needed in requirements.of(item))


def _may_write(ref: Ref, user: Rollout, plan: Sequence[Change]) -> bool:
    """Something in the plan names it for a controller, or runs with rights that may let it write there."""
    declared = {change.ref for change in plan}
    if grants(plan, f"{ref.kind.lower()}{'es' if ref.kind.endswith('s') else 's'}"):
        return True
    for change in plan:
        item, spec = change.manifest, mapping(pod_template(change.manifest), "spec")
        said = [value for _, value in _marks(item, "annotations")]
        if not is_built_in(change.ref.group) and not spec:
            said += [name_of(item), item.get("spec")]
        if ref.name in _WORD.findall(str(said)):
            return True
        account = Ref("", "ServiceAccount", change.ref.namespace, account_of(spec))
        has_unknown_rights = account.name != "default" and account not in declared and account != ref
        runs_first = change.ref != user.ref or bool(spec.get("initContainers"))
        if has_unknown_rights and is_due(change) and runs_first:
            return True
    return False


def grants(plan: Sequence[Change], plural: str) -> bool:
    """Whether the plan gives the right to write such objects, or binds a role whose rights it does not show."""
    roles = {(change.ref.kind, change.ref.name) for change in plan}
    for item in (change.manifest for change in plan if change.ref.group == "rbac.authorization.k8s.io"):
        if "roleRef" in item and (str(dig(item, "roleRef", "kind")), str(dig(item, "roleRef", "name"))) not in roles:
            return True
        for rule in entries(item, "rules"):
            kinds, verbs = (re.findall(r"[\w*]+", str(rule.get(key))) for key in ("resources", "verbs"))
            if {"*", plural}.intersection(kinds) and set(_WRITES).intersection(verbs):
                return True
    return False
