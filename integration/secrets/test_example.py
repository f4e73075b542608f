"""The example that joins SOPS values, a migration, a canary and a release by tag."""

import base64
import shutil

from integration.kubernetes.node import EMPTY_REGISTRY, IMAGE
from integration.pipelines.servers import Remote
from testkit.harness import ROOT

KEY = "Rk3-api-key-Wq8"


def test_each_tag_is_migrated_tried_on_a_canary_and_released(project, helm, kube, sops, traces):
    remote = Remote(project.path / "remote")
    shutil.copytree(ROOT / "templates/helm/web", remote.path / "templates/helm/web")
    sops.write("remote/plans/web.sops.yaml", {"apiKey": KEY})
    quick = "    wait: { stable_for: 0s, blocked_for: 3s }\n"
    remote.commit({"plans/helm-by-tag.yaml": (ROOT / "plans/helm-by-tag.yaml").read_text() + quick})
    traces.watch("helm")

    def release(version, repository=IMAGE):
        remote.commit({"VERSION": version})
        remote.git("tag", f"v{version}")
        options = ("--repo", remote.path, "--tags", "v*", "--once", f"--var=repository={repository}")
        return project.deployer("watch", "plans/helm-by-tag.yaml", *options)

    release("1.0.0").expect(0, "deployed")
    assert base64.b64decode(kube.get("secrets", "web")["data"]["API_KEY"]).decode() == KEY
    second = release("2.0.0").expect(0, "deployed")
    assert any(instance["canary"] for event in second.events for instance in event.get("instances", ()))
    pods = {
        event["involvedObject"]["name"] for event in kube.list("events") if event["involvedObject"]["kind"] == "Pod"
    }
    assert sum(name.startswith("web-migrate") for name in pods) == 2  # one for each release
    release("3.0.0-rc.1").expect(0, "unchanged")
    release("3.0.0", f"{EMPTY_REGISTRY}/web").expect(1, "rolled-back")  # nobody has built its image
    assert (kube.serving(), helm.statuses()) == (["2.0.0", "2.0.0"], ["superseded", "deployed"])
    traces.assert_none(KEY)
