"""A Deployment that may take no pod down, under a quota that lets it add none, waits for ever."""

from integration.kubernetes.samples import deployment, manifest
from testkit.waiting import eventually


def limit_pods(kube, count):
    kube.apply(manifest("v1", "ResourceQuota", "small", spec={"hard": {"pods": str(count)}}))
    eventually(lambda: kube.get("resourcequotas", "small").get("status", {}).get("used"))


def test_the_deadlock_is_avoided_where_it_can_be_and_else_predicted_with_its_numbers(kube):
    limit_pods(kube, 2)
    kube.deploy(deployment(1, replicas=1)).expect(0)

    # The controller would scale the old pods to 2 first, and then have no room for a new one.
    patient = {"wait": {"stable_for": "0s", "blocked_for": "90s"}}
    assert "rolls at 1 replicas first" in kube.deploy(deployment(2, replicas=2), step=patient).expect(0).text
    assert kube.serving() == ["2", "2"]

    refusal = kube.deploy(deployment(3, replicas=2)).expect(3, "refused").result
    assert refusal["reason"] == "no-room-to-surge"
    for words in ("quota small limits pods to 2", "with 2 replicas, maxSurge is 1 and maxUnavailable is 0"):
        assert words in refusal["cause"]

    hasty = {"wait": {"stable_for": "0s", "blocked_for": "3s"}}
    run = kube.deploy(deployment(3, replicas=2), step=hasty, args=["--allow", "no-room-to-surge"])
    assert (
        "exceeded quota: small" in run.expect(1, "rolled-back").step["cause"] and "maxSurge is 1" in run.step["cause"]
    )

    one_down = {"strategy": {"rollingUpdate": {"maxUnavailable": 1, "maxSurge": 0}}}
    kube.deploy(deployment(3, replicas=2, spec=one_down), step=patient).expect(0, "deployed")
    assert kube.serving() == ["3", "3"]
