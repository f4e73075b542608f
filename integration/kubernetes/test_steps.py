"""Objects that name what another step of the plan brings."""

from integration.kubernetes.namespace import as_list
from integration.kubernetes.samples import config_map, deployment, env_from, job, manifest, service


def test_what_a_later_step_brings_counts_as_there(kube, project):
    def deploy(port):
        backend = {"service": {"name": "web", "port": {"number": port}}}
        ingress = manifest("networking.k8s.io/v1", "Ingress", "web", spec={"defaultBackend": backend})
        schedule = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job(envFrom=env_from())["spec"]}}
        project.write("edge.json", as_list([ingress, manifest("batch/v1", "CronJob", "report", spec=schedule)]))
        return project.run()

    project.write("app.json", as_list([deployment(replicas=0), service(), config_map()]))
    wait = {"stable_for": "0s", "blocked_for": "1s"}
    project.plan(
        *({"name": name, "kubernetes": {"manifests": [f"{name}.json"]}, "wait": wait} for name in ("edge", "app"))
    )

    run = deploy(81).expect(1)
    assert "port 81 of Service/web, which has no such port" in run.result["cause"] and not kube.names("services")
    assert "ConfigMap" not in run.result["cause"]

    assert deploy(80).expect(0, "deployed").steps["edge"]["verified"]
