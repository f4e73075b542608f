"""Canaries by pod count and by partition, a chart's hooks around them, and changes that wait whole."""

from integration.canaries.apps import BUDGETS, MANUAL, NOT_BAD, Deploys, budget, on
from integration.helm.releases import as_hook
from integration.kubernetes.samples import CRASH, config_map, deployment, env_from, manifest, service, workload
from testkit.waiting import eventually

PAINT = "echo $colour >/tmp/index.html; exec httpd -f -p 8080 -h /tmp"


@on("helm", "helm3")
def test_a_chart_migrates_once_before_its_canaries_and_gets_a_revision_at_promotion(kube, target):
    deploys = Deploys(kube, target)
    helm = deploys.helm

    def run(tag, colour, *more, **step):
        migrate = as_hook(helm.recording(f"migrate{tag}", name="migrate"), policy="hook-succeeded")
        notify = as_hook(helm.recording(f"notify{tag}", name="notify"), "post-upgrade")
        objects = [deployment(tag, PAINT, envFrom=env_from()), config_map(colour=colour), service(), budget()]
        return deploys.run(*objects, migrate, notify, *more, canary={"drain": "0s"}, step=NOT_BAD | step)

    run(1, "1").expect(0, "deployed")
    stable, written = deploys.pod_ids(), kube.get(BUDGETS, "web")["spec"]

    bad = run(3, "bad", config_map("added")).expect(1, "rolled-back")
    assert bad.step["not_undone"] == ["whatever Job/migrate did"] and kube.get("configmaps", "added") is None
    assert (deploys.pod_ids(), helm.statuses(), deploys.leftovers()) == (stable, ["deployed"], [])

    run(2, "2", config_map("added"), **MANUAL).expect(0, "awaiting-promotion")
    assert (helm.diary(), helm.statuses(), kube.serving()) == (["migrate3", "migrate2"], ["deployed"], ["1", "2"])
    assert kube.get("configmaps", "settings")["data"] == {"colour": "1"}
    eventually(lambda: kube.get(BUDGETS, "web")["status"]["expectedPods"] == 1)

    deploys.elsewhere("promote").expect(0, "deployed")
    assert (helm.diary()[2:], helm.history()) == (["notify2"], [(1, "superseded"), (2, "deployed")])
    assert (kube.serving(), deploys.leftovers(), kube.get(BUDGETS, "web")["spec"]) == (["2"], [], written)

    helm.run("rollback", "shop")
    helm.await_serving("1")


@on("kubernetes", "helm", "helm3")
def test_a_stateful_set_tries_its_highest_ordinal(kube, target):
    deploys = Deploys(kube, target)

    def run(tag, script=PAINT, **step):
        members = workload("StatefulSet", tag, script, spec={"replicas": 2, "serviceName": "web"}, envFrom=env_from())
        return deploys.run(members, config_map(colour=str(tag)), service(), canary={}, step=NOT_BAD | step)

    run(1).expect(0, "deployed")
    first = deploys.pod_ids()["web-0"]
    run(3, CRASH).expect(1, "rolled-back")
    assert (kube.serving(), deploys.pod_ids()["web-0"], deploys.leftovers()) == (["1", "1"], first, [])

    checked = [e["message"] for e in run(2, **MANUAL).expect(0, "awaiting-promotion").events if e["event"] == "check"]
    assert (kube.serving(), deploys.pod_ids()["web-0"]) == (["1", "2"], first)
    assert len(checked) == 1 and "web-1" in checked[0]

    deploys.elsewhere("promote").expect(0, "deployed")
    spec = kube.get("statefulsets", "web")["spec"]
    assert (kube.serving(), deploys.leftovers()) == (["2", "2"], []) and "canary" not in str(spec)
    assert not spec["updateStrategy"].get("rollingUpdate", {}).get("partition")


@on("kubernetes", "helm")
def test_manual_promotion_holds_what_has_no_canary(kube, target):
    deploys = Deploys(kube, target)

    def plan(tag, colour, *more):
        agent = workload("DaemonSet", tag, PAINT, envFrom=env_from())
        deploys.plan(agent, config_map(colour=colour), *more, step=NOT_BAD | MANUAL)

    plan(1, "1")
    kube.project.run().expect(0, "deployed")
    plan(1, "1", service())
    kube.project.run().expect(0, "deployed")  # no pod changes
    stable = deploys.pod_ids()

    plan(1, "2", service())
    assert deploys.stages()[0].startswith("nothing is applied until `deployer promote`")
    kube.project.run().expect(0, "awaiting-promotion")
    assert (deploys.pod_ids(), kube.get("configmaps", "settings")["data"]) == (stable, {"colour": "1"})
    deploys.elsewhere("rollback").expect(0, "rolled-back")

    plan(2, "2", service())
    kube.project.run().expect(0, "awaiting-promotion")
    deploys.elsewhere("status").expect(0, "awaiting-promotion")
    assert deploys.pod_ids() == stable
    deploys.elsewhere("promote").expect(0, "deployed")
    assert kube.serving() == ["2"]


@on("helm")
def test_a_charts_work_and_rights_come_before_its_canaries_through_a_kill(kube, target):
    deploys = Deploys(kube, target)
    helm = deploys.helm

    def plan(tag, then="true"):
        config = as_hook(config_map(colour=str(tag)), "pre-install,pre-upgrade", weight=-1)
        migrate = as_hook(helm.recording("migrate$colour", then, name="migrate", envFrom=env_from()))
        rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list"][:tag]}]
        role = manifest("rbac.authorization.k8s.io/v1", "Role", "web", rules=rules)
        objects = [deployment(tag, PAINT, envFrom=env_from()), helm.recording(f"seed{tag}", name="seed"), role]
        deploys.plan(*objects, config, migrate, canary={"drain": "0s"}, step=MANUAL)

    def verbs():
        return [rule["verbs"] for rule in kube.get("rbac.authorization.k8s.io/v1/roles", "web")["rules"]]

    plan(1)
    kube.project.run().expect(0, "deployed")
    plan(3, "false")
    assert "Job/migrate" in kube.project.run().expect(1, "rolled-back").step["cause"]
    assert (kube.serving(), helm.statuses(), deploys.leftovers()) == (["1"], ["deployed"], [])

    plan(2, "until [ -e go ]; do sleep 1; done")
    started = kube.project.start("run", "plan.yaml")
    eventually(lambda: "migrate2" in helm.diary(), 120)
    helm.kill(started)
    (helm.shared / "go").touch()
    kube.project.run().expect(0, "awaiting-promotion")
    assert (verbs(), kube.get("configmaps", "settings")["data"]) == ([["get"], ["get", "list"]], {"colour": "1"})

    assert deploys.elsewhere("promote").expect(0, "deployed").step["pruned"] == []
    assert (verbs(), kube.get("configmaps", "settings")["data"]) == ([["get", "list"]], {"colour": "2"})
    assert helm.diary() == ["seed1", "migrate3", "migrate2", "seed2"]
    assert (kube.serving(), helm.statuses(), deploys.leftovers()) == (["2"], ["superseded", "deployed"], [])
