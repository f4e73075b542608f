"""A DeploymentConfig's rollouts, each of which is a ReplicationController. Nothing here does I/O."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from deployer.kube.health.builtin import replicas
from deployer.kube.kinds.controllers.template_hash import tidied
from deployer.kube.objects.model import Object, annotation, dig, pod_template

CANCELLED = "openshift.io/deployment.cancelled"
STATUS_REASON = "openshift.io/deployment.status-reason"


def number(controller: Object) -> int:
    text = annotation(controller, "openshift.io/deployment-config.latest-version") or ""
    return int(text) if text.isdecimal() else 0


def phase(controller: Object) -> str:
    return annotation(controller, "openshift.io/deployment.phase") or "New"


def is_in_flight(controller: Object) -> bool:
    return phase(controller) not in ("Complete", "Failed")


def is_cancelled(controller: Object) -> bool:
    """The annotation is only a request, which may have come too late."""
    return phase(controller) != "Complete" and (annotation(controller, CANCELLED) or "").lower() == "true"


def config_of(controller: Object) -> Object:
    """The DeploymentConfig as it was for that rollout."""
    with suppress(ValueError):
        config = json.loads(annotation(controller, "openshift.io/encoded-deployment-config") or "")
        if dig(config, "spec", "template"):
            return {**config, "kind": "DeploymentConfig"}
    return controller


def parameters(config: Object) -> Object:
    """Those of its strategy, with its hooks."""
    strategy = dig(config, "spec", "strategy")
    found = dig(strategy, f"{dig(strategy, 'type', default='Rolling')}".lower() + "Params")
    return found if isinstance(found, dict) else {}


@dataclass(frozen=True)
class History:
    config: Object
    controllers: Sequence[Object]

    @property
    def version(self) -> int:
        return int(dig(self.config, "status", "latestVersion", default=0))

    @property
    def latest(self) -> Object | None:
        return next((controller for controller in self.controllers if number(controller) == self.version), None)

    @property
    def active(self) -> Object | None:
        """The one that OpenShift keeps running while no rollout is."""
        return max((c for c in self.controllers if phase(c) == "Complete"), key=number, default=None)

    @property
    def in_flight(self) -> list[Object]:
        return list(filter(is_in_flight, self.controllers))

    @property
    def current(self) -> Object | None:
        """The latest, if it is of the config's template. The config's conditions may be about any other."""
        latest = self.latest
        same = latest and tidied(pod_template(config_of(latest))) == tidied(pod_template(self.config))
        return latest if same else None

    def spent(self, keep: int) -> Iterator[tuple[Object, bool]]:
        """Each that is neither in use nor among the `keep` newest good ones, and whether it still has pods."""
        done = sorted((c for c in self.controllers if not is_in_flight(c)), key=number, reverse=True)
        kept = [controller for controller in done if phase(controller) == "Complete"][: keep + 1]
        for controller in done:
            if controller not in kept and number(controller) < self.version:
                yield controller, bool(replicas(controller) or dig(controller, "status", "replicas"))
