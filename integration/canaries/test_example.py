"""The plan of the manual's page on canaries."""

from integration.canaries.apps import Deploys
from integration.kubernetes.node import IMAGE
from testkit.harness import ROOT
from testkit.waiting import eventually


def test_the_example_goes_through_its_stages_and_is_promoted(kube, gateway, project):
    deploys = Deploys(kube, "helm")
    text = (ROOT / "plans/helm-canary.yaml").read_text()
    plan = project.write("plans/helm-canary.yaml", text + "    wait: { stable_for: 0s }\n")
    (project.path / "templates").symlink_to(ROOT / "templates")

    def command(name, tag, *more):
        return project.deployer(name, plan, f"--var=image={IMAGE}:{tag}", "--var=pause=1s", *more)

    command("run", 1).expect(0, "deployed")
    kube.apply(gateway.route())
    eventually(gateway.accepted)
    command("diff", 2).expect(0, "would-change")
    run = command("run", 2, "--report", "report").expect(0, "awaiting-promotion")
    shares = [event.get("canary_traffic") for event in run.events]
    assert [share for share in dict.fromkeys(shares) if share is not None] == [0, 10, 50]
    assert [event.get("phase") for event in run.events].count("pause") == 2
    (page,) = (project.path / "report").glob("*.html")
    assert "canary 10%, stable 90%" in page.read_text() and "<td>50%</td>" in page.read_text()
    assert command("status", 2).expect(0, "awaiting-promotion").step["details"]["canary_traffic"] == 50
    command("promote", 2).expect(0, "deployed")
    assert (kube.serving(), deploys.leftovers()) == (["2", "2"], [])
