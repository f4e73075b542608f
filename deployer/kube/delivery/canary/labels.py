"""Keeping canary pods out of selectors, by giving a few of their labels other values. Nothing here does I/O."""

from collections.abc import Collection, Iterator, Sequence

from deployer.kube.delivery.canary import copies
from deployer.kube.objects.model import Object, dig, entries
from deployer.kube.objects.selectors import Labels, matches

Renames = Collection[tuple[str, str]]  # the labels whose values change

_PEERS = {"ingress": "from", "egress": "to"}


def renamed(labels: Labels, renames: Renames) -> dict[str, str]:
    return {key: copies.canary_name(value) if (key, value) in renames else value for key, value in labels.items()}


def choose(pods: Sequence[Labels], leave: Sequence[Object], kept: Renames, policies: Sequence[Object]) -> Renames:
    """Few labels that take the pods out of the selectors in `leave`, preferring those that no policy needs."""
    prefer = [selector for policy in policies for selector in _selectors_of(policy)]
    candidates = {pair for labels in pods for pair in labels.items() if pair not in kept and isinstance(pair[1], str)}
    chosen: set[tuple[str, str]] = set()

    def count(selectors: Sequence[Object], renames: Renames) -> int:
        return sum(matches(selector, renamed(labels, renames)) for selector in selectors for labels in pods)

    while candidates:
        best = min(candidates, key=lambda p: (count(leave, {*chosen, p}), -count(prefer, {*chosen, p}), p))
        if count(leave, {*chosen, best}) >= count(leave, chosen):
            break
        chosen.add(best)
    return chosen


def policy_copies(policy: Object, pods: Sequence[Labels], renames: Renames) -> Iterator[Object]:
    """NetworkPolicies add up, so these give the canaries what this one gives the stable pods, and no more."""

    def for_canaries(selector: Object | None) -> Object | None:
        lost = any(matches(selector, labels) and not matches(selector, renamed(labels, renames)) for labels in pods)
        return _renamed_selector(selector, renames) if selector and lost else None

    spec = policy.get("spec") or {}
    added: dict[str, list[Object]] = {}
    for direction, key in _PEERS.items():
        for rule in entries(spec, direction):
            found = ((peer, for_canaries(peer.get("podSelector"))) for peer in entries(rule, key))
            if peers := [{**peer, "podSelector": selector} for peer, selector in found if selector]:
                added.setdefault(direction, []).append({**rule, key: peers})
    if selector := for_canaries(spec.get("podSelector")):
        rules = {direction: [*spec[direction], *more] for direction, more in added.items()}
        yield copies.copy_of({**policy, "spec": {**spec, **rules, "podSelector": selector}})
    if added:
        metadata = {**policy["metadata"], "name": f"{policy['metadata']['name']}-peers"}
        kept = {key: spec[key] for key in ("podSelector", "policyTypes") if key in spec}
        yield copies.copy_of({**policy, "metadata": metadata, "spec": kept | added})


def _renamed_selector(selector: Object, renames: Renames) -> Object:
    def rule_for(rule: Object) -> Object:
        values = [renamed({rule["key"]: value}, renames)[rule["key"]] for value in rule.get("values") or ()]
        return {**rule, "values": values} if rule.get("operator") == "In" else rule

    plain = renamed(dig(selector, "matchLabels", default={}), renames)
    found = {"matchLabels": plain, "matchExpressions": list(map(rule_for, entries(selector, "matchExpressions")))}
    return {key: value for key, value in found.items() if value}


def _selectors_of(policy: Object) -> list[Object]:
    peers = [p for way, key in _PEERS.items() for rule in entries(policy, "spec", way) for p in entries(rule, key)]
    return [found for holder in (policy.get("spec"), *peers) if (found := dig(holder, "podSelector"))]
