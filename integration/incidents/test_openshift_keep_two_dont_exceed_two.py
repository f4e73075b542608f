"""One change raised replicas from 1 to 2 and changed the template, at 25%/25%, and the rollout hung."""

import pytest

from integration.kubernetes.samples import CRASH
from integration.openshift.samples import await_serving, config, sizes
from integration.openshift.standin import containers

QUARTERS = {"strategy": {"type": "Rolling", "rollingParams": {"maxSurge": "25%", "maxUnavailable": "25%"}}}
NUMBERS = "from 1 to 2 replicas with maxSurge 1 and maxUnavailable 0, the legacy updater must keep 2 pods available"


def test_the_hang_is_recognised_at_once_explained_and_cured(openshift, kube, project):
    openshift.legacy = True
    kube.apply(config(1, spec=QUARTERS))
    openshift.await_rollout("web-1")
    kube.apply(change := {**config(2, replicas=2, spec=QUARTERS), "status": {"latestVersion": 2}})
    await_serving(kube, "1", "2")
    assert sizes(kube) == {"web-1": 1, "web-2": 1}

    kube.plan(change)
    status = project.deployer("status", "plan.yaml").expect(4).text
    assert "keep 2 pods available, don't exceed 2 pods" in status and NUMBERS in status

    project.run().expect(0, "deployed")
    assert kube.serving() == ["2", "2"]


@pytest.mark.parametrize("legacy", [True, False], ids=["legacy", "current"])
def test_the_same_change_goes_through_and_a_failed_one_leaves_one_old_pod(openshift, kube, legacy):
    openshift.legacy = legacy
    kube.deploy(config(1, spec=QUARTERS)).expect(0)

    kube.deploy(config(3, CRASH, replicas=2, spec=QUARTERS)).expect(1, "rolled-back")
    restored = openshift.config()
    assert (kube.serving(), restored["spec"]["replicas"], containers(restored)[0]["image"][-1]) == (["1"], 1, "1")

    assert NUMBERS in kube.deploy(config(2, replicas=2, spec=QUARTERS)).expect(0, "deployed").text
    assert kube.serving() == ["2", "2"]
