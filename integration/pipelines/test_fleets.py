"""Plans that span jobs, platforms and environments."""

from integration.kubernetes import samples
from integration.nomad.agent import Agent
from integration.nomad.binary import NEWEST, nomad_version
from integration.nomad.jobs import jobspec
from testkit.harness import ROOT


def test_a_failed_deployment_takes_a_nomad_service_back_with_it(project, kube):
    def release(version, **pod):
        project.write("migrate.hcl", jobspec("migrate", kind="batch", count=1, script="true", version=version))
        project.write("api.hcl", jobspec("api", count=1, version=version))
        project.write("web.json", samples.deployment(version, replicas=1, **pod))
        after = {"needs": ["migrate"], "wait": {"stable_for": "0s"}}
        project.plan(
            {"name": "migrate", "nomad": {"job": "migrate.hcl"}},
            {"name": "api", "nomad": {"job": "api.hcl"}, **after},
            {"name": "web", "kubernetes": {"manifests": ["web.json"]}, **after},
        )
        return project.run()

    def story():
        with Agent(binary) as nomad:
            project.env |= {"NOMAD_ADDR": nomad.address}
            release(1).expect(0, "deployed")
            return release(2, script=samples.CRASH), nomad.serving("api"), nomad.get("job/migrate")["Version"]

    binary = nomad_version(NEWEST)
    run, api, migration = kube.cluster.inside(story)
    run.expect(1, "rolled-back")
    assert (api, kube.serving(), migration) == (["1"], ["1"], 1)
    assert (run.steps["api"]["reason"], run.steps["api"]["verified"]) == ("other-step-failed", True)
    assert "migrate" in run.steps["migrate"]["not_undone"][0]
    order = [
        (e["step"], e.get("phase", "end")) for e in run.events if e["event"] == "step" or e.get("phase") == "apply"
    ]
    assert order[:2] == [("migrate", "apply"), ("migrate", "end")]
    assert sorted(order[2:4]) == [("api", "apply"), ("web", "apply")]


def test_staging_and_production_from_one_plan(project, nomad):
    def deployer(command, file, *arguments):
        return project.deployer(command, ROOT / "plans/nomad-environments.yaml", "--var-file", file, *arguments)

    staging, production = ROOT / "plans/environments/staging.yaml", ROOT / "plans/environments/production.yaml"
    for name in ("staging", "production"):
        nomad.call("POST", f"namespace/{name}", {"Name": name})
    deployer("run", production, "--var", "version=6").expect(0, "deployed")
    assert deployer("run", staging, "--var", "version=7").expect(0, "deployed").result["release"] == 1
    deployer("run", production, "--var", "version=7").expect(0, "awaiting-promotion")
    deployer("promote", production).expect(0, "deployed")
    assert [nomad.serving("web", namespace=name) for name in ("staging", "production")] == [["7"], ["7", "7"]]


def test_many_jobs_stay_within_the_connections_that_nomad_allows(project):
    with Agent(nomad_version(NEWEST)) as nomad:
        project.env |= nomad.env
        project.write("job.hcl.j2", jobspec("job-[[ item ]]", count=0))
        project.plan({"nomad": {"job": "job.hcl.j2"}, "for_each": list(range(110))})
        project.run().expect(0, "deployed")
        assert len(nomad.get("jobs")) == 110
        assert "Too many concurrent connections" not in (nomad.folder / "agent.log").read_text()
