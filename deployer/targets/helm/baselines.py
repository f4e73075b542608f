"""What Helm should take for the present state, and which revision is worth going back to.

Helm works out a change from two manifests. After a failure the one that it picks may not describe the
cluster, and it then leaves fields and objects behind, or refuses to roll back at all.
"""

from collections.abc import Mapping, Sequence

from deployer.kube.delivery.restarts import differing_keys
from deployer.kube.health.cluster_view import ClusterView
from deployer.kube.kinds.catalog import kind_of
from deployer.kube.objects.manifests import hide_secret
from deployer.kube.objects.model import Object, Ref, annotation, containers_of, dig, pod_template, replaced
from deployer.kube.objects.ownership import is_intact
from deployer.kube.objects.references import CONFIG
from deployer.targets.helm.parts import Part
from deployer.targets.helm.release import Release
from deployer.targets.helm.revisions import Revision


def is_exactly(live: Object, manifest: Object) -> bool:
    """Whether it has all that the manifest says, in the same spelling."""
    return is_intact(manifest, replaced(live, ("metadata", "managedFields"), None))


def has(live: Object, manifest: Object) -> bool:
    """The same, but for amounts, which the server spells its own way and an autoscaler changes."""
    return is_exactly(live, _without_amounts(manifest))


def has_pods_of(live: Object, manifest: Object) -> bool:
    return has(live, {"kind": manifest["kind"], "spec": {"template": pod_template(manifest)}})


def _without_amounts(manifest: Object) -> Object:
    spec = dig(pod_template(manifest), "spec", default={})
    if not spec or not dig(manifest, "spec", "template"):
        return manifest
    plain = {
        key: [replaced(container, ("resources",), None) for container in containers_of({key: spec[key]})]
        for key in ("containers", "initContainers")
        if key in spec
    }
    return replaced(replaced(manifest, ("spec", "template", "spec"), spec | plain), ("spec", "replicas"), None)


def since_deployed(revisions: Sequence[Revision]) -> list[Revision]:
    """The last revision that Helm finished, and each later one that may have changed something."""
    found: list[Revision] = []
    for revision in reversed(revisions):
        if revision.status == "uninstalled":
            break
        if not (revision.is_stand_in or revision.changed_nothing):
            found.insert(0, revision)
            if revision.status == "deployed":
                break
    return found


def assumed_by_helm(revisions: Sequence[Revision]) -> Revision | None:
    """The revision that an upgrade starts from. None if it is an install."""
    if not revisions or revisions[-1].status == "uninstalled":
        return None
    return next((revision for revision in reversed(revisions) if revision.status == "deployed"), revisions[-1])


def as_applied(release: Release, also: Mapping[Ref, Part]) -> tuple[dict[Ref, Part], dict[Ref, Object]]:
    """The manifests that the release's objects have now, and those objects together with the others asked for."""
    layers = [release.parts(revision) for revision in since_deployed(release.revisions())]
    found = release.cluster.fetch(part.manifest for layer in (also, *layers) for part in layer.values())
    return present(layers, found), found


def present(layers: Sequence[Mapping[Ref, Part]], live: Mapping[Ref, Object]) -> dict[Ref, Part]:
    """For each object of these revisions, oldest first, the manifest that was applied last."""
    found: dict[Ref, Part] = {}
    for position, layer in enumerate(layers):
        for ref, part in layer.items():
            if position == 0 or (ref in live and _has_replaced(part, found.get(ref), live[ref])):
                found[ref] = part
    return found


def _has_replaced(part: Part, earlier: Part | None, live: Object) -> bool:
    """One that only drops fields cannot be told from the earlier, which then serves as well."""
    return earlier is None or (has(live, part.manifest) and not is_exactly(earlier.manifest, part.manifest))


def hook_config(release: Release, revision: Revision | None) -> dict[Ref, Object]:
    """Many charts make their config a hook, so that a migration can read it. Helm never rolls that back."""
    made = release.hook_objects(revision, "pre-upgrade", "post-upgrade")
    return {ref: manifest for ref, manifest in made.items() if ref.type in CONFIG}


def not_rolled_back(release: Release, live: Revision | None) -> dict[Ref, Object]:
    """The live objects of such config that a plain `helm rollback` has left with a later revision's content."""
    config = hook_config(release, live) if live and live.operation == "rollback" else {}
    found = release.cluster.fetch(config.values())
    for item in found.values():
        hide_secret(item, release.context.hide)
    return {
        ref: item
        for ref, item in found.items()
        if annotation(item, "helm.sh/hook") and differing_keys(config[ref], item)
    }


def serving(release: Release, live: Revision) -> Revision | None:
    """If no workload that the live revision changed ever got a pod up, the revision whose pods do the work."""
    view, held_back, present = ClusterView(release.cluster), {}, release.manifests(live)
    for ref, item in release.cluster.fetch(m for ref, m in present.items() if ref.group == "apps").items():
        captured = kind_of(ref).capture(item, view)
        if captured and pod_template(captured) != pod_template(item):
            held_back[ref] = captured
    for revision in reversed(release.revisions()) if held_back else ():
        manifests = release.manifests(revision) if revision.number < live.number else {}
        if all(ref in manifests and has_pods_of(item, manifests[ref]) for ref, item in held_back.items()):
            others = {
                ref: manifest for ref, manifest in present.items() if ref not in held_back and ref.group == "apps"
            }
            return (
                revision if all(pod_template(m) == pod_template(manifests.get(r)) for r, m in others.items()) else None
            )
    return None
