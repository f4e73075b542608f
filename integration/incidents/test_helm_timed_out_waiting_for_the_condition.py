"""An upgrade said only "timed out waiting for the condition", and each retry left one more Pending hook pod.

The hook's name had the revision in it, so Helm never replaced it. Other pods of the release had long been Pending.
"""

from integration.helm.releases import HELM_3, NO_ROOM, as_hook, using
from integration.kubernetes.samples import deployment, job
from testkit.waiting import eventually

WORKER = deployment(1, name="worker", resources=NO_ROOM)
HOOK = job(name="shared-secrets-{{ .Release.Revision }}-{{ randAlpha 3 | lower }}", resources=NO_ROOM)


@using(HELM_3)
def test_it_ends_with_the_schedulers_reason_and_leaves_the_old_release_and_no_pile(helm, kube):
    helm.by_hand(deployment(1), WORKER)
    helm.await_serving("1")
    upgrade = deployment(2), WORKER, as_hook(HOOK, policy="hook-succeeded,before-hook-creation")
    said = helm.by_hand(*upgrade, flags=["--timeout=1s"], check=False)
    assert "timed out waiting for the condition" in said and "memory" not in said
    assert len(kube.names("jobs")) == 1
    eventually(lambda: [pod for pod in kube.pods("worker") if pod["status"].get("conditions")])
    before = {pod["metadata"]["uid"] for app in ("web", "worker") for pod in kube.pods(app)}

    refusal = helm.deploy(*upgrade).expect(3, "refused").result["cause"]
    assert "Job/shared-secrets-" in refusal and "Insufficient memory" in refusal and "worker" not in refusal

    for _ in range(3):
        run = helm.deploy(*upgrade, wait={"blocked_for": "2s"}, args=["--allow", "would-fail"])
        step = run.expect(1, "rolled-back").step

        assert step["reason"] == "no-room" and step["not_undone"] == []
        assert "Job/shared-secrets-" in step["cause"] and "Insufficient memory" in step["cause"]
        assert "worker" not in step["cause"]
        (earlier,) = step["earlier_faults"]
        assert "pod worker-" in earlier and "Insufficient memory" in earlier
        assert kube.names("jobs") == []
        assert {pod["metadata"]["uid"] for pod in kube.list("pods")} == before

    assert helm.statuses() == ["superseded", "failed", *["failed", "superseded"] * 2, "failed", "deployed"]
