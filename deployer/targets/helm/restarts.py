"""Which workloads need an annotation on their pods for changed config to reach them. Nothing here does I/O.

The annotation is in the revision's manifest. So one rollout brings config and template together, hooks keep
their order, and `helm rollback` restarts the pods too.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from deployer.kube.delivery import restarts
from deployer.kube.objects.model import Object, Ref, pod_template
from deployer.kube.objects.ownership import contains
from deployer.targets.helm import baselines
from deployer.targets.helm.post_renderer import Annotations

Objects = Mapping[Ref, Object]
_KEEP_THEIR_PODS = ("Pod", "ReplicaSet", "ReplicationController")  # whatever Helm does to their template


@dataclass
class Restarts:
    enabled: bool
    revision: int  # the one that is being made
    stamps: dict[Ref, str] = field(default_factory=dict)
    causes: dict[Ref, list[Ref]] = field(default_factory=dict)  # the config for which a workload restarts
    unproven: list[str] = field(default_factory=list)

    def consider(self, manifest: Object, live: Object, wanted: Objects, before: Objects, found: Objects) -> None:
        """`before` has the workload as it was last applied, with its config then. `found` is what exists now."""
        ref, current = Ref.of(manifest), restarts.stamp_of(live)
        if not pod_template(manifest) or _gets_new_pods(manifest, before.get(ref), live):
            return
        config = restarts.changed_config(manifest, wanted, before, found)
        if config and self.enabled and restarts.can_restart(manifest) and ref.kind not in _KEEP_THEIR_PODS:
            self.stamps[ref], self.causes[ref] = f"revision {self.revision}", config
            return
        if config:
            self.unproven.append(restarts.unproven(ref, config, self.enabled))
        if current:  # without it the pods would restart
            self.stamps[ref] = current

    @property
    def annotations(self) -> Annotations:
        return {f"{ref.kind}/{ref.namespace}/{ref.name}": {restarts.STAMP: stamp} for ref, stamp in self.stamps.items()}


def _gets_new_pods(manifest: Object, previous: Object | None, live: Object) -> bool:
    """As when the chart has a checksum. The live object alone cannot tell: the server or a webhook may rewrite it."""
    changed = previous is not None and not contains(pod_template(previous), pod_template(manifest))
    return changed and manifest["kind"] not in _KEEP_THEIR_PODS and not baselines.has_pods_of(live, manifest)
