"""A job ID that is built from a variable: a version leaves an old job behind, and an environment does not."""

from integration.releases.test_machines import Shop


def test_an_earlier_versions_job_is_named_and_another_environments_is_not(project, nomad, job_id):
    shop = Shop(project, nomad, job_id)
    shop.plan(job=f"{job_id}-[[ env ]]-[[ tag | replace('.', '-') ]]")
    shop.on("a", "run", "--var", "tag=1.0").expect(0)
    removal = f"deployer destroy --target nomad --name {job_id}-prod-1-0 --namespace default"
    assert "deployer destroy" not in shop.on("b", "run", "--var", "tag=1.1", "--var", "env=staging").expect(0).text
    for command in ("diff", "run", "status"):
        told = shop.on("c", command, "--var", "tag=1.1").expect(0).text
        assert (removal in told, f"--name {job_id}-staging" in told) == (True, False)
    assert nomad.serving(f"{job_id}-prod-1-0") == ["1.0"]
    project.deployer(*removal.split()[1:], "--yes").expect(0, "destroyed")
    assert "deployer destroy" not in shop.on("d", "status", "--var", "tag=1.1").expect(0).text
    assert shop.migrations == ["up 1.0", "up 1.1", "up 1.1"]
