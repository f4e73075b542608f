"""What a rejected version must not leave in a release's Jobs and StatefulSets."""

from integration.canaries.apps import MANUAL, NOT_BAD, Deploys
from integration.kubernetes.samples import workload
from integration.kubernetes.traffic import app


def test_a_rejected_versions_job_does_not_stop_the_next_upgrade(kube):
    deploys = Deploys(kube, "helm")

    def run(version, tag, seed):
        job = deploys.helm.recording(seed, name="seed")
        return deploys.run(app(version, tag=tag), job, canary={"drain": "0s"}, step=NOT_BAD)

    run(1, 1, "old").expect(0, "deployed")
    assert run("bad", 3, "new").expect(1, "rolled-back").step["not_undone"] == ["whatever Job/seed did"]
    run(2, 2, "old").expect(0, "deployed")
    assert (kube.serving(), deploys.leftovers()) == (["2"], [])


def test_a_restart_by_hand_does_not_spread_a_stateful_sets_canary(kube):
    deploys = Deploys(kube, "helm")

    def run(tag):
        members = workload("StatefulSet", tag, spec={"replicas": 2, "serviceName": "web"})
        return deploys.run(members, canary={}, step=MANUAL)

    run(1).expect(0, "deployed")
    first = deploys.pod_ids()["web-0"]
    run(2).expect(0, "awaiting-promotion")
    kube.kubectl("rollout", "restart", "statefulset/web")
    deploys.elsewhere("rollback").expect(0, "rolled-back")
    assert (kube.serving(), deploys.pod_ids()["web-0"], deploys.leftovers()) == (["1", "1"], first, [])
