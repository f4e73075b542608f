"""A step that has only a Job, before the step of the application."""

from integration.kubernetes.namespace import as_list
from integration.kubernetes.samples import config_map, job

AT_ONCE = {"stable_for": "0s"}


def write(project, version, script="true", beside=()):
    project.write("job.json", as_list([job(f"{script} # {version}"), *beside]))
    project.write("app.json", as_list([config_map(version=version)]))
    project.plan(
        *({"name": name, "kubernetes": {"manifests": f"{name}.json"}, "wait": AT_ONCE} for name in ("job", "app"))
    )


def step(run, name):
    return next(found for found in run.result["steps"] if found["name"] == name)


def test_a_rollback_names_its_work_and_does_not_claim_to_undo_it(kube, project):
    for version in "12":
        write(project, version)
        project.run().expect(0, "deployed")
    uid = kube.get("jobs", "migrate")["metadata"]["uid"]

    back = project.deployer("rollback", "plan.yaml").expect(0)

    assert kube.get("configmaps", "settings")["data"] == {"version": "1"}
    assert step(back, "job")["outcome"] != "rolled-back"
    assert "whatever Job/migrate did" in step(back, "job")["not_undone"]
    assert step(project.run().expect(0, "deployed"), "job")["outcome"] == "unchanged"
    assert kube.get("jobs", "migrate")["metadata"]["uid"] == uid

    write(project, "3", "false")
    project.run().expect(1, "failed")
    write(project, "2")
    project.run().expect(0)
    assert "false" in str(kube.get("jobs", "migrate")["spec"]), "work that was done ran again"
    project.deployer("status", "plan.yaml").expect(0)


def test_a_step_that_had_more_than_jobs_still_rolls_back(kube, project):
    write(project, "1", beside=[config_map("extra")])
    project.run().expect(0)
    write(project, "2")
    project.run().expect(0)
    kube.kubectl("delete", "configmap", "extra", "--ignore-not-found")

    assert step(project.deployer("rollback", "plan.yaml").expect(0), "job")["outcome"] == "rolled-back"
    assert kube.get("configmaps", "extra")
