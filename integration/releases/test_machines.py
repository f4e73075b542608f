"""A migration and a Nomad job, deployed from machines that share nothing but the server."""

import pytest

from integration.nomad.jobs import jobspec

QUICK = {"wait": {"stable_for": "0s"}}


class Shop:
    def __init__(self, project, nomad, job_id):
        self.project, self.nomad, self.job = project, nomad, job_id
        self.log = project.path / "log"
        self.plan()

    def plan(self, migrate="migrate", web="web", job=None):
        spec = jobspec(job or self.job, count=1, version="[[ tag ]]", update={"min_healthy_time": "100ms"})
        self.project.write("web.hcl.j2", spec)
        command = {
            "run": ["sh", "-c", "echo up {{ tag }} >> log"],
            "rollback": ["sh", "-c", "echo down {{ tag }} to $DEPLOYER_PREVIOUS_tag >> log"],
        }
        steps = [
            {"name": migrate, "command": command, "when": "changed"},
            {"name": web, "nomad": {"job": "web.hcl.j2"}, **QUICK},
        ]
        self.project.plan(*steps, name=self.job, vars={"tag": None, "env": "prod"})

    def on(self, machine, *args, released=False):
        self.project.machine = machine
        return (self.project.released if released else self.project.deployer)(args[0], "plan.yaml", *args[1:])

    @property
    def migrations(self):
        return self.log.read_text().splitlines()


@pytest.fixture
def shop(project, nomad, job_id):
    return Shop(project, nomad, job_id)


def test_each_machine_knows_what_the_others_migrated(shop):
    shop.on("a", "run", "--var", "tag=1").expect(0, "deployed")
    shop.on("b", "run", "--var", "tag=1").expect(0, "unchanged")
    shop.on("a", "run", "--var", "tag=2").expect(0, "deployed")
    shop.on("b", "rollback").expect(0)
    assert (shop.migrations, shop.nomad.serving(shop.job)) == (["up 1", "up 2", "down 2 to 1"], ["1"])
    for tag in (3, 4):
        shop.on("c", "run", "--var", f"tag={tag}").expect(0, "deployed")
    shop.on("d", "rollback").expect(0)
    shop.on("e", "rollback").expect(0)
    assert shop.migrations[3:] == ["up 3", "up 4", "down 4 to 3", "down 3 to 1"]


def test_renamed_steps_keep_their_past(shop):
    shop.on("a", "run", "--var", "tag=1").expect(0)
    shop.plan(migrate="schema", web="app")
    shop.on("b", "run", "--var", "tag=2").expect(0, "deployed")
    shop.on("c", "run", "--var", "tag=2").expect(0, "unchanged")
    shop.on("d", "rollback", "--to", "1").expect(0)
    assert (shop.migrations, shop.nomad.serving(shop.job)) == (["up 1", "up 2", "down 2 to 1"], ["1"])


def test_an_old_job_id_is_named_until_it_is_destroyed(shop):
    shop.on("a", "run", "--var", "tag=1").expect(0)
    shop.plan(job=f"{shop.job}-new")
    removal = f"deployer destroy --target nomad --name {shop.job} --namespace default"
    assert removal in shop.on("b", "diff", "--var", "tag=2").text
    second = shop.on("b", "run", "--var", "tag=2").expect(0)
    assert (second.result["release"], removal in second.text, shop.nomad.serving(shop.job)) == (2, True, ["1"])
    assert shop.on("c", "rollback", "--to", "1").expect(3).result["reason"] == "other-steps"
    assert removal in shop.on("c", "status").expect(0).text
    shop.project.deployer(*removal.split()[1:], "--yes").expect(0, "destroyed")
    assert "no longer in the plan" not in shop.on("c", "status").expect(0).text
    assert (shop.nomad.serving(shop.job), shop.nomad.serving(f"{shop.job}-new")) == ([], ["2"])


def test_a_new_job_id_does_not_repeat_the_migration_and_another_environment_has_its_own(shop):
    shop.on("a", "run", "--var", "tag=1").expect(0)
    shop.plan(job=f"{shop.job}-[[ env ]]")
    shop.on("b", "run", "--var", "tag=1").expect(0, "deployed")
    assert shop.migrations == ["up 1"]
    staging = shop.on("c", "run", "--var", "tag=1", "--var", "env=staging").expect(0, "deployed")
    assert (shop.migrations, f"{shop.job}-prod is no longer" in staging.text) == (["up 1", "up 1"], False)


def test_with_no_plan_the_migration_is_named_as_not_undone(shop):
    for tag in (1, 2):
        shop.on("a", "run", "--var", f"tag={tag}").expect(0)
    shop.project.machine = "b"
    step = shop.project.deployer("rollback", "--target", "nomad", "--name", shop.job, "--yes").expect(0).step
    assert (shop.nomad.serving(shop.job), shop.migrations) == (["1"], ["up 1", "up 2"])
    assert ["`migrate`" in line for line in step["not_undone"]] == [True]


def test_a_migration_that_the_first_release_recorded_on_another_machine_is_not_repeated(shop):
    for tag in (1, 2):
        shop.on("a", "run", "--var", f"tag={tag}", released=True).expect(0)
    shop.plan(web="renamed")
    shop.on("b", "run", "--var", "tag=2").expect(0, "unchanged")
    assert shop.on("b", "rollback", "--dry-run").steps["migrate"]["not_undone"]
    shop.on("a", "run", "--var", "tag=2").expect(0, "unchanged")
    shop.on("c", "rollback").expect(0)
    assert shop.migrations == ["up 1", "up 2", "down 2 to 1"]


def test_a_batch_job_runs_once_for_each_input(project, nomad, job_id):
    log = project.path / "log"
    project.plan({"nomad": {"job": "job.hcl"}})
    for version, outcome in ((1, "deployed"), (2, "deployed"), (1, "unchanged")):
        project.write(
            "job.hcl", jobspec(job_id, kind="batch", count=1, script=f"echo $VERSION >> {log}", version=version)
        )
        project.new_machine()
        project.run().expect(0, outcome)
    assert log.read_text().split() == ["1", "2"]


def test_after_an_upgrade_a_rollback_knows_the_last_release_and_names_what_it_cannot_undo(shop):
    for tag in (1, 2):
        shop.on("a", "run", "--var", f"tag={tag}", released=True).expect(0)
    assert not shop.on("b", "status").expect(0).steps["migrate"]["verified"]
    assert shop.on("b", "rollback", "--to", "1", "--dry-run").expect(0).steps["migrate"]["not_undone"]
    shop.on("b", "run", "--var", "tag=3").expect(0, "deployed")
    shop.on("b", "rollback").expect(0)
    assert shop.migrations[3:] == ["down 3 to 2"]
    assert shop.on("c", "rollback", "--dry-run").steps["migrate"]["not_undone"]
    shop.on("c", "rollback", "--to", "0").expect(2)


def test_a_migrations_record_follows_the_plan_out_of_a_namespace(shop, project, nomad, job_id):
    nomad.call("POST", f"namespace/{job_id}", {"Name": job_id})
    project.write("idle.hcl", jobspec(job_id, count=0))
    migrate = {"name": "migrate", "command": {"run": ["sh", "-c", "echo up >> log"]}, "when": "changed"}
    old = {"name": "old", "nomad": {"job": "idle.hcl"}, **QUICK}
    new = {"name": "new", "nomad": {"job": "idle.hcl", "namespace": job_id}, **QUICK}
    for steps in ([old], [old, new], [new]):
        project.plan(migrate, *steps, name=job_id)
        project.new_machine()
        project.run().expect(0)
    project.deployer("forget", "plan.yaml").expect(0)
    project.run().expect(0, "unchanged")
    assert shop.migrations == ["up"]
