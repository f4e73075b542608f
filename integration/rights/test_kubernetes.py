"""The Roles in templates/kubernetes are enough, and deployer uses what they give."""

import json

from integration.canaries.apps import Deploys, on
from integration.helm.test_crds import Kinds
from integration.kubernetes.samples import (
    CRASH,
    CRASH_LOG,
    SERVE,
    config_map,
    deployment,
    env_from,
    job,
    manifest,
    service,
)
from integration.rights.accounts import documents, granted, kubernetes_account, revoke
from testkit.waiting import eventually

ROLES = "rbac.authorization.k8s.io/v1/roles"
CHECKED = {"checks": [{"http": {"port": "http"}}], "prune": {"keep": 0}}
# What the Role `deployer` gives for cases that take too long to stage here.
RARE = {
    ("get", "apps", "controllerrevisions"),  # a StatefulSet that is stuck halfway
    ("get", "", "persistentvolumeclaims"),  # a pod that waits for its volume
    ("update", "coordination.k8s.io", "leases"),  # renewing the lock in a long run
    ("create", "", "pods"),  # these three in integration/health/test_prediction.py
    ("list", "", "limitranges"),
    ("get", "", "serviceaccounts"),
    ("delete", "", "pods"),  # `recover`
    ("create", "", "pods/portforward"),  # a newer server asks for it beside `get`
    ("list", "gateway.networking.k8s.io", "httproutes"),  # these three kinds are not in every cluster
    ("list", "route.openshift.io", "routes"),
    ("list", "apps.openshift.io", "deploymentconfigs"),
}


# Pruning also asks about every custom kind, and other tests define some.
BUILT_IN = {
    "",
    "apps",
    "autoscaling",
    "batch",
    "policy",
    *(f"{g}.k8s.io" for g in ("coordination", "discovery", "networking")),
}
HELMS_OWN = {("watch", "", "secrets")}


def requests_of(kube, account="deployer"):
    """The rights that the account has used, and those that it was denied in its namespace."""
    used, denied, user = set(), set(), f"system:serviceaccount:{kube.name}:{account}"
    lines = (kube.cluster.state / "audit.log").read_text().split("\n")[:-1]
    for event in (json.loads(line) for line in lines if f'"{user}"' in line):
        if about := event.get("objectRef"):
            resource = "/".join(filter(None, (about["resource"], about.get("subresource"))))
            right = event["verb"], about.get("apiGroup", ""), resource
            if event.get("annotations", {}).get("authorization.k8s.io/decision") != "forbid":
                used.add(right)
            elif about.get("namespace") and resource != "namespaces" and right[1] in BUILT_IN:
                denied.add(right)
    return used, denied


def keep_only(kube, *resources):
    """Trim the Role for the deployed kinds, as its comment asks."""
    rules = kube.get(ROLES, "deployer-objects")["rules"]
    trimmed = [{**rule, "resources": sorted({*rule["resources"]} & {*resources})} for rule in rules]
    kube.api("PATCH", kube.path(ROLES, "deployer-objects"), {"rules": [rule for rule in trimmed if rule["resources"]]})


@on("kubernetes", "helm", "helm3")
def test_a_releases_whole_life_needs_no_more_and_little_less(kube, project, target):
    deploys = Deploys(kube, target)
    kubernetes_account(kube, "deploy")
    keep_only(kube, "configmaps", "deployments", "jobs", "services")

    def run(*objects):
        return deploys.run(service(), config_map(), *objects, step=CHECKED, canary={"drain": "0s"})

    # No probe vouches for this port, so deployer connects to it.
    unprobed = {**service()["spec"], "ports": [{"port": 90, "targetPort": 9090}]}
    old = manifest("v1", "Service", "old", spec=unprobed), manifest("v1", "Secret", "old"), job()
    runs = [
        run(deployment(1, f"httpd -p 9090; {SERVE}"), *old).expect(0, "deployed"),
        run(deployment(2)).expect(0, "deployed"),
    ]
    assert {"Job/migrate", "Service/old"} <= {*runs[1].step["pruned"]} and kube.names("services") == ["web"]
    runs.append(run(deployment(3, CRASH, envFrom=env_from())).expect(1, "rolled-back"))
    assert CRASH_LOG in runs[-1].text and kube.serving() == ["2"]
    for command in ("status", "history"):
        runs.append(project.deployer(command, "plan.yaml").expect(0))
        assert "busybox:2" in runs[-1].text
    runs.append(project.deployer("destroy", "plan.yaml", "--yes").expect(0, "destroyed"))
    assert kube.names("deployments") == kube.names("leases") == []

    # A custom kind of another test might name the Secret, and this account cannot list it.
    assert [text for done in runs for text in done.step["warnings"] if not text.startswith("kept Secret/old")] == []
    used, denied = requests_of(kube)
    assert denied == set()
    (own,) = (
        found for found in documents("deploy") if (found["kind"], found["metadata"]["name"]) == ("Role", "deployer")
    )
    assert granted(own["rules"]) - used - RARE <= (HELMS_OWN if target == "kubernetes" else set())


@on("kubernetes", "helm")
def test_a_read_only_account_sees_everything_and_changes_nothing(kube, project, target):
    deploys = Deploys(kube, target)
    deploys.run(deployment(1), service(), config_map("old")).expect(0)
    kubernetes_account(kube, "read-only")
    for command, outcome in (("status", "healthy"), ("history", None), ("diff", "unchanged")):
        assert project.deployer(command, "plan.yaml").expect(0, outcome).step["warnings"] == []
    assert "shop" in project.deployer("list", "--target", target, "--namespace", kube.name).expect(0).text

    deploys.plan(deployment(2), service(), config_map(), canary={"traffic": ["0%"]})
    step = project.deployer("diff", "plan.yaml").expect(0, "would-change").step
    lines = "\n".join(step["diff"])
    assert "busybox:1" in lines and "busybox:2" in lines and "+ ConfigMap/settings" in lines and "stage 1" in lines
    assert "may not change deployments, so the server has not validated" in str(step["warnings"])

    assert project.run().expect(3, "refused").result["reason"] == "forbidden"
    assert kube.serving() == ["1"]
    assert {verb for verb, _, _ in requests_of(kube, "deployer-reader")[0]} == {"get", "list"}


@on("kubernetes", "helm")
def test_a_read_only_diff_sees_an_edit_by_hand_and_shows_no_secret(kube, project, target):
    def objects(password):
        idle = deployment(replicas=0, resources={"requests": {"cpu": "0.001"}})  # the server spells it 1m
        return idle, config_map(level="info"), manifest("v1", "Secret", "db", stringData={"password": password})

    def diff(outcome):
        return project.deployer("diff", "plan.yaml").expect(0, outcome)

    deploys = Deploys(kube, target)
    deploys.run(*objects("first-horse")).expect(0)
    kubernetes_account(kube, "read-only")
    kube.kubectl("annotate", "deployment/web", "note=harmless")
    diff("unchanged")

    kube.kubectl("patch", "configmap/settings", "--patch", json.dumps({"data": {"level": "debug"}}))
    lines = str(diff("would-change").step["diff"])
    assert "ConfigMap/settings" in lines and "Deployment/web" not in lines
    kube.kubectl("set", "resources", "deployment/web", "--requests=cpu=2m")
    assert "Deployment/web" in str(diff("would-change").step["diff"])

    deploys.plan(*objects("second-horse"))
    text = diff("would-change").text
    assert (
        "Secret/db" in text and "horse" not in text and "Zmlyc3QtaG9yc2" not in text and "c2Vjb25kLWhvcnNl" not in text
    )


def test_a_missing_right_to_one_kind_stops_a_run_before_any_change(kube):
    kubernetes_account(kube, "deploy")
    revoke(kube, "services", "patch")
    run = kube.deploy(config_map(), service()).expect(3, "refused")
    assert run.result["reason"] == "forbidden" and kube.get("configmaps", "settings") is None


def test_a_charts_definitions_need_their_own_file(helm, kube, project):
    kinds = Kinds(kube)

    def deploy(*fields):
        helm.plan(config_map(fields=str(fields)))
        project.write("chart/crds/pond.yaml", kinds.definition("Pond", *fields))
        return project.run().expect(0, "deployed")

    kubernetes_account(kube, "deploy")
    assert "customresourcedefinitions" in str(deploy("depth").step["warnings"]) and not kinds.fields("Pond")
    kubernetes_account(kube, "deploy", "helm-crds")
    for fields in (["width"], ["depth", "width"]):
        assert deploy(*fields).step["warnings"] == [] and kinds.fields("Pond") == fields

    kubernetes_account(kube, "read-only")
    reader, words = f"{kube.name}-reader", ("--verb=get,list", "--resource=customresourcedefinitions")
    kube.kubectl("create", "clusterrole", reader, *words)
    kube.kubectl(
        "create",
        "clusterrolebinding",
        reader,
        "--clusterrole",
        reader,
        "--serviceaccount",
        f"{kube.name}:deployer-reader",
    )
    for kind in ("clusterroles", "clusterrolebindings"):
        kube.delete_afterwards(f"/apis/rbac.authorization.k8s.io/v1/{kind}/{reader}")
    project.write("chart/crds/pond.yaml", kinds.definition("Pond", "depth", "length", "width"))
    eventually(
        lambda: "CustomResourceDefinition/ponds" in str(project.deployer("diff", "plan.yaml").expect(0).step["diff"])
    )
