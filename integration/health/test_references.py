"""Routes, CronJobs and workloads with no replicas are checked for what they name."""

from integration.health.steps import everywhere, on_both_targets
from integration.kubernetes.gateway import ROUTES
from integration.kubernetes.samples import config_map, deployment, job, manifest, service


def ingress(name="web", to="web", port=None):
    backend = {"service": {"name": to, "port": port or {"number": 80}}}
    rules = [{"http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}}]
    return manifest("networking.k8s.io/v1", "Ingress", name, spec={"rules": rules})


def cron_job(**container):
    spec = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job(**container)["spec"]}}
    return manifest("batch/v1", "CronJob", "report", spec=spec)


def reads(kind, name, key, **more):
    return [{"name": "VALUE", "valueFrom": {f"{kind}KeyRef": {"name": name, "key": key, **more}}}]


def renumbered():
    changed = service()
    changed["spec"]["ports"][0]["port"] = 81
    return changed


@everywhere
def test_what_is_named_must_exist(step, kube):
    optional = reads("secret", "absent", "key", optional=True)
    base = [deployment(replicas=0, env=optional), service(), config_map(mode="fast")]
    good = [*base, ingress(), cron_job(env=reads("configMap", "settings", "mode"))]
    assert step.deploy(*good).expect(0, "deployed").step["verified"]

    run = step.deploy(
        *base,
        ingress(to="wep"),
        ingress("admin", port={"name": "admin"}),
        cron_job(env=reads("secret", "api-key", "key")),
        deployment(name="worker", replicas=0, pod={"serviceAccountName": "nobody"}),
    ).expect(1, "rolled-back")

    assert (run.step["reason"], run.step["verified"]) == ("missing-reference", True)
    for name in ("Service/wep", "port admin of Service/web", "Secret/api-key", "ServiceAccount/nobody"):
        assert name in run.step["cause"]

    kube.apply(ingress("theirs"))
    under = step.deploy(base[0], renumbered(), config_map(speed="fast"), *good[3:]).expect(1, "rolled-back")
    for words in ("Ingress/web sends to port 80", "Ingress/theirs sends to port 80", "key mode of ConfigMap/settings"):
        assert words in under.step["cause"]


def test_a_reference_that_was_broken_fails_only_a_run_that_changes_its_holder(step, kube):
    secret = manifest("v1", "Secret", "api-key", stringData={"key": "hunter2-hunter2"})
    kube.apply(secret)
    needs = {"env": reads("secret", "api-key", "key"), "envFrom": [{"configMapRef": {"name": "settings"}}]}
    step.deploy(config_map(mode="a"), cron_job(**needs)).expect(0)
    kube.api("DELETE", kube.path("secrets", "api-key"))

    run = step.deploy(config_map(mode="b"), cron_job(**needs)).expect(0, "deployed")
    assert "Secret/api-key" in str(run.step["earlier_faults"])
    step.deploy(config_map(mode="b"), cron_job(script="date", **needs)).expect(1, "rolled-back")
    step.deploy(config_map(mode="b"), cron_job(script="date", **needs), health=[{"kind": "CronJob"}]).expect(0)


@on_both_targets
def test_a_gateway_must_accept_a_route(step, kube, gateway):
    app, route = [deployment(1), service()], gateway.route()
    step.deploy(*app, route, blocked_for="60s").expect(0, "deployed")
    assert step.project.deployer("status", "plan.yaml").expect(0)

    def fails(*objects):
        # The gateway reports on the route that is put back within this time, too.
        return step.deploy(*objects, blocked_for="8s").expect(1, "rolled-back").step["cause"]

    assert "Service/wep" in fails(*app, gateway.route(wep=1))
    assert "HTTPRoute/web sends to port 80" in fails(app[0], renumbered(), route)
    astray = gateway.route()
    astray["spec"]["parentRefs"][0]["sectionName"] = "nowhere"
    assert "gateway" in fails(*app, astray)
    assert "sectionName" not in kube.get(ROUTES, "web")["spec"]["parentRefs"][0]


def test_a_route_that_no_gateway_reports_on_is_unproven(step, gateway):
    route = gateway.route()
    route["spec"]["parentRefs"] = [{"name": "elsewhere"}]
    run = step.deploy(deployment(replicas=0), service(), route).expect(0, "deployed")
    assert not run.step["verified"] and "no gateway has reported on it" in str(run.step["warnings"])
