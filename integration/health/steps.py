"""One step that deploys sample objects, on either target."""

import pytest

from integration.helm.releases import HELM_3, HELM_4, Releases

MANIFESTS = "manifests"
everywhere = pytest.mark.parametrize("step", [MANIFESTS, HELM_3, HELM_4], indirect=True)
on_both_targets = pytest.mark.parametrize("step", [MANIFESTS, HELM_4], indirect=True)


class Step:
    """The same objects as a `kubernetes` step, or as the chart of a `helm` step."""

    def __init__(self, kube, way):
        self.kube, self.project = kube, kube.project
        self.helm = None if way == MANIFESTS else Releases(kube, way)

    def plan(self, *objects, blocked_for="2s", stable_for="0s", keys=None, **settings):
        wait = {"stable_for": stable_for, "blocked_for": blocked_for}
        options = {"wait": {key: value for key, value in wait.items() if value}, **(keys or {})}
        (self.helm or self.kube).plan(*objects, step=options, **settings)

    def deploy(self, *objects, args=(), **keys):
        self.plan(*objects, **keys)
        return self.project.run(*args)
