"""Canaries that another run, another machine or another version of deployer has to finish."""

from integration.canaries.apps import MANUAL, NOT_BAD, Deploys, on
from integration.kubernetes.gateway import ROUTES
from integration.kubernetes.samples import service
from integration.kubernetes.traffic import app, service_traffic
from testkit.waiting import eventually


def test_canaries_of_the_first_release_can_be_promoted(kube, project):
    deploys = Deploys(kube, "kubernetes")
    for version, outcome in ((1, "deployed"), (2, "awaiting-promotion")):
        deploys.plan(app(version), service(), canary={"drain": "0s"}, step=NOT_BAD | MANUAL)
        project.released("run", "plan.yaml").expect(0, outcome)
    deploys.elsewhere("status").expect(0, "awaiting-promotion")
    deploys.elsewhere("promote").expect(0, "deployed")
    assert (kube.serving(), deploys.leftovers()) == (["2"], [])


@on("helm")
def test_another_machine_takes_over_at_an_early_stage(kube, gateway, project, target):
    deploys = Deploys(kube, target)

    def plan(version, pause):
        canary = {"traffic": ["50%", "100%"], "pause": pause}
        deploys.plan(app(version), service(), gateway.route(), canary=canary, step=NOT_BAD)

    def abandon(version):
        plan(version, "1h")
        started = project.start("run", "plan.yaml")
        eventually(lambda: traffic.versions[str(version)], 240)
        deploys.helm.kill(started)

    plan(1, "0s")
    project.run().expect(0, "deployed")
    written = kube.get(ROUTES, "web")["spec"]
    with gateway.traffic() as traffic:
        abandon(3)
        deploys.elsewhere("rollback").expect(0, "rolled-back")
        assert (traffic.sample(20), deploys.leftovers()) == ({"1": 20}, [])
        abandon(2)
        plan(2, "0s")
        deploys.elsewhere("promote").expect(0, "deployed")
        assert traffic.sample(20) == {"2": 20}
    assert (traffic.lost, deploys.leftovers(), kube.get(ROUTES, "web")["spec"]) == ([], [], written)


@on("kubernetes", "helm")
def test_a_version_that_fails_after_the_switch_is_rolled_back_with_no_loss(kube, target):
    deploys = Deploys(kube, target)

    def run(version, **keys):
        return deploys.run(app(version, **keys), service(), canary={"traffic": ["0%"], "drain": "4s"})

    run(1).expect(0, "deployed")
    only_as_canary = [{"name": "first", "image": app(2)["spec"]["template"]["spec"]["containers"][0]["image"]}]
    only_as_canary[0]["command"] = ["sh", "-c", "hostname | grep canary"]
    with service_traffic(kube) as traffic:
        run(2, pod={"initContainers": only_as_canary}).expect(1, "rolled-back")
        assert traffic.sample(20) == {"1": 20}
    assert (set(traffic.versions), traffic.lost, deploys.leftovers()) == ({"1", "2"}, [], [])
    assert (kube.serving(), kube.get("services", "web")["spec"]["selector"]) == (["1"], {"app": "web"})


def test_a_revision_made_by_hand_stops_the_promotion_and_the_next_run_starts_over(kube):
    deploys = Deploys(kube, "helm")

    def run(version):
        return deploys.run(app(version), service(), canary={"drain": "0s"}, step=MANUAL)

    run(1).expect(0, "deployed")
    run(2).expect(0, "awaiting-promotion")
    deploys.helm.by_hand(app(3), service(), flags=["--wait"])
    deploys.plan(app(2), service(), canary={"drain": "0s"}, step=MANUAL)
    assert deploys.elsewhere("promote").expect(3, "refused").result["reason"] == "other-release"
    run(2).expect(0, "awaiting-promotion")
    assert kube.serving() == ["2", "3"]
    kube.project.deployer("destroy", "plan.yaml", "--yes").expect(0)
    assert (kube.names("deployments"), deploys.leftovers()) == ([], [])


def test_canaries_with_a_secret_are_checked_again_from_local_state_or_rejected_with_no_plan(kube, project):
    deploys = Deploys(kube, "helm")
    project.env["PASSWORD"] = "correct-horse-battery"

    def run(version, **keys):
        deploys.helm.chart(app(version, env=[{"name": "PASSWORD", "value": "{{ .Values.password }}"}]), service())
        helm = {"chart": "chart", "values": {"password": "{{ password }}"}, "canary": {"traffic": ["0%"]}}
        step = {"helm": helm, "wait": {"stable_for": "0s"}, **NOT_BAD, **MANUAL}
        project.plan(step, secrets={"password": {"env": "PASSWORD"}}, **keys)
        return project.run()

    run(1).expect(0, "deployed")
    run(3).expect(0, "awaiting-promotion")
    project.deployer("rollback", "--target=helm", "--name=shop", "--yes").expect(0, "rolled-back")
    assert (kube.serving(), deploys.leftovers(), deploys.helm.statuses()) == (["1"], [], ["deployed"])

    run(2, state="local").expect(0, "awaiting-promotion")
    promoted = project.deployer("promote", "plan.yaml").expect(0, "deployed")
    assert ["canary" in event["message"] for event in promoted.events if event["event"] == "check"] == [True, False]
    assert (kube.serving(), deploys.leftovers()) == (["2"], [])
