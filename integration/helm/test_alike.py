"""Rules that hold for a chart as they do for plain manifests."""

import pytest

from integration.helm.releases import as_hook
from integration.kubernetes.samples import config_map, deployment, env_from, job, manifest, service
from testkit.waiting import eventually


@pytest.fixture(params=["kube", "helm"])
def target(request):
    return request.getfixturevalue(request.param)


def test_the_last_workload_behind_a_service_is_not_pruned(target, kube, project):
    target.deploy(deployment(), service(), deployment(name="gone"), service("gone")).expect(0)

    target.plan(deployment(name="renamed"), service())
    shown = project.deployer("diff", "plan.yaml").expect(0).text
    assert "would prune Deployment/gone" in shown and "would prune Deployment/web" not in shown
    run = project.run().expect(0, "deployed")
    assert "kept Deployment/web: Service/web would be left with no pods" in run.text
    assert kube.names("deployments") == ["renamed", "web"] and kube.names("services") == ["web"]

    mended = service()
    mended["spec"]["selector"] = {"app": "renamed"}
    target.deploy(deployment(name="renamed"), mended).expect(0, "deployed")
    assert kube.names("deployments") == ["renamed"]


def test_diff_tells_that_a_dead_port_will_be_refused(target, project):
    target.deploy(deployment(), service()).expect(0)
    moved = service()
    moved["spec"]["ports"][0]["targetPort"] = 8081
    target.plan(deployment(), moved)

    for command in ("diff", "run"):
        refusal = project.deployer(command, "plan.yaml").expect(3).result
        assert refusal["reason"] == "selects-nothing" and "Service/web works now, and would not" in refusal["cause"]


def test_a_release_that_changes_only_a_hook_does_not_answer_for_an_old_fault(target, kube, project):
    def deploy(script):
        return target.deploy(deployment(), as_hook(job(script), "pre-install,pre-upgrade"))

    deploy("true").expect(0)
    kube.kubectl("exec", kube.pods()[0]["metadata"]["name"], "--", "rm", "/tmp/index.html")
    eventually(lambda: kube.serving() == ["1?"])

    run = deploy("echo again").expect(0, "deployed")

    assert any("Deployment/web" in fault for fault in run.step["earlier_faults"])


def test_an_order_that_helm_ignores_is_named(helm):
    migration = job()
    migration["metadata"]["annotations"] = {"argocd.argoproj.io/hook": "PreSync"}
    helm.plan(migration, as_hook(job(name="own")))

    said = helm.project.deployer("diff", "plan.yaml").expect(0).text

    assert "applies Job/migrate together with the rest" in said


def test_a_rollback_keeps_a_service_in_use_and_names_pods_that_it_leaves(target, kube, project):
    def deploy(colour, *more):
        app = deployment(replicas=0, envFrom=env_from())
        return target.deploy(app, config_map(colour=colour), *more, restart_on_config_change=False).expect(0)

    deploy("blue")
    deploy("green", service(), service("unused"))
    backend = {"service": {"name": "web", "port": {"number": 80}}}
    kube.apply(manifest("networking.k8s.io/v1", "Ingress", "theirs", spec={"defaultBackend": backend}))

    run = project.deployer("rollback", "plan.yaml").expect(0)

    assert kube.names("services") == ["web"] and "kept Service/web: Ingress/theirs uses it" in run.text
    assert not run.step["verified"] and "Deployment/web is not restarted" in run.text
    deploy("green", service())


def test_no_rollback_deletes_what_ran_before_the_step_took_it_over(target, kube, project):
    def idle(name, tag=1):
        return deployment(tag, name=name, replicas=0)

    kube.apply(idle("worker"))
    target.deploy(idle("web")).expect(0)
    target.deploy(idle("web"), idle("worker"), args=["--allow", "other-owner"]).expect(0, "deployed")
    target.deploy(idle("web", 3), idle("worker", 3), idle("new")).expect(0, "deployed")

    shown = project.deployer("rollback", "plan.yaml", "--to", "1", "--dry-run").expect(0).text
    assert "- Deployment/new" in shown and "- Deployment/worker" not in shown
    back = project.deployer("rollback", "plan.yaml", "--to", "1").expect(0, "rolled-back")
    assert kube.names("deployments") == ["web", "worker"]
    assert all("kept Deployment/worker as it is: it ran before" in text for text in (shown, back.text))

    assert "kept Deployment/worker" in project.deployer("prune", "plan.yaml").expect(0).text
    assert kube.names("deployments") == ["web", "worker"]

    target.plan(idle("web", 4))
    assert "would prune Deployment/worker" in project.deployer("diff", "plan.yaml").expect(0).text
    project.run().expect(0, "deployed")
    assert kube.names("deployments") == ["web"]
    target.deploy(idle("web", 4), idle("worker")).expect(0, "deployed")
    project.deployer("rollback", "plan.yaml").expect(0, "rolled-back")
    assert kube.names("deployments") == ["web"]


def test_the_dry_run_of_a_rollback_names_what_it_would_delete_and_make_again(target, project):
    target.deploy(manifest("v1", "ConfigMap", "fixed", immutable=True, data={"v": "1"})).expect(0)
    later = manifest("v1", "ConfigMap", "fixed", immutable=True, data={"v": "2"})
    target.deploy(later, args=["--allow", "immutable-field"]).expect(0, "deployed")

    shown = project.deployer("rollback", "plan.yaml", "--dry-run").expect(0).step["diff"]
    assert any("ConfigMap/fixed" in line and "immutable" in line for line in shown), shown
