"""Holds, drift and pauses on real Nomad, Kubernetes and Helm. Every poll is a new process."""

import pytest
import yaml

from integration.helm.releases import as_hook
from integration.kubernetes import samples
from integration.nomad.jobs import jobspec
from integration.pipelines.servers import Remote, get
from integration.pipelines.test_watch import address_of
from testkit.waiting import eventually

QUICK = {"wait": {"stable_for": "0s"}}


class Shop:
    """A plan with a secret, in a repository. `files` gives a version's spec, with a comment at its top."""

    def __init__(self, project, tmp_path):
        self.project, self.remote, self.secret = project, Remote(tmp_path / "remote"), tmp_path / "secret"
        self.plan_file, self.log = self.remote.path / "plan.yaml", tmp_path / "log"
        self.log.touch()
        self.secret.write_text("first-password")

    def plan(self, *steps):
        plan = {"name": "shop", "secrets": {"pw": {"file": str(self.secret)}}, "steps": steps}
        self.remote.commit({"plan.yaml": plan})

    def migration(self):
        return {"name": "migrate", "command": {"run": ["sh", "-c", f"echo migrated >> {self.log}"]}}

    def poll(self, *options, released=False):
        run = self.project.released if released else self.project.deployer
        return run("watch", "plan.yaml", "--repo", self.remote.path, "--once", *options)

    def by_hand(self, command, *options):
        return self.project.deployer(command, self.plan_file, *options).expect(0)

    def is_held(self, *options):
        return "held" in [step["reason"] for step in self.poll(*options).expect(0, "unchanged").result["steps"]]

    def change_all_but_the_spec(self, step, files, word):
        self.secret.write_text(f"password-{word}")
        self.plan({**step, "checks": [{"command": ["echo", word]}]})
        self.remote.commit({"README.md": word, **files})
        self.project.new_machine()


@pytest.fixture
def shop(project, tmp_path):
    return Shop(project, tmp_path)


NOMAD = {"name": "web", "nomad": {"job": "job.hcl.j2"}, **QUICK}


def job(job_id, version, comment="", **keys):
    spec = jobspec(job_id, count=1, version=version, extra='meta {\n pw = "[[ pw ]]"\n}', **keys)
    return {"job.hcl.j2": f"# {comment}\n{spec.replace('  ', ' ').replace(' = ', '   =  ')}" if comment else spec}


def test_nomad_a_random_id_lifts_no_hold(shop, nomad, job_id):
    shop.plan(NOMAD)
    for version in "12":
        meta = 'meta {\n run = "${uuidv4()}"\n motd = file("motd")\n}'
        shop.remote.commit({"motd": "hello", **job(job_id, version, top=meta)})
        shop.poll().expect(0, "deployed")
    shop.by_hand("rollback")
    shop.remote.commit({"README.md": "news"})
    assert shop.is_held()
    shop.remote.commit({"motd": "goodbye"})
    shop.poll().expect(0, "deployed")


def test_nomad_an_autoscaler_may_scale_a_job_to_nothing(shop, nomad, job_id):
    shop.plan(NOMAD)
    shop.remote.commit(job(job_id, "1", group="scaling {\n min = 0\n max = 3\n}"))
    shop.poll().expect(0, "deployed")
    nomad.scale(job_id, 0)
    shop.poll("--drift", "mend").expect(0, "unchanged")


@pytest.mark.parametrize("how", ["rollback", "rollback by name", "destroy", "destroy by name"])
def test_nomad_a_persons_hold_lasts_until_the_spec_changes(shop, nomad, job_id, how):
    shop.plan(NOMAD)
    command = how.split()[0]
    for version in "12" if command == "rollback" else "2":
        shop.remote.commit(job(job_id, version))
        shop.poll().expect(0, "deployed")
    subject = ["--target", "nomad", "--name", job_id, "--yes"] if "name" in how else [shop.plan_file]
    shop.project.deployer(command, *subject, *(["--yes"] if how == "destroy" else [])).expect(0)
    shop.secret.write_text("second-password")
    assert shop.is_held("--drift", "mend")
    shop.change_all_but_the_spec(NOMAD, job(job_id, "2", "a comment"), "third")
    assert shop.is_held()
    assert nomad.serving(job_id) == (["1"] if command == "rollback" else [])
    shop.remote.commit(job(job_id, "3"))
    shop.poll().expect(0, "deployed")
    assert nomad.serving(job_id) == ["3"]


@pytest.mark.parametrize(("command", "released"), [("rollback", True), ("rollback", False), ("destroy", False)])
def test_nomad_a_hold_on_a_release_of_the_first_version(shop, nomad, job_id, command, released):
    shop.plan(NOMAD)
    for version in "12":
        shop.remote.commit(job(job_id, version))
        shop.poll(released=True).expect(0, "deployed")
    assert shop.poll().expect(0, "unchanged").step["reason"] == "nothing-new"
    run = shop.project.released if released else shop.project.deployer
    run(command, shop.plan_file, *(["--yes"] if command == "destroy" else [])).expect(0)
    shop.change_all_but_the_spec(NOMAD, job(job_id, "2", "a comment"), "second")
    assert shop.is_held()
    shop.remote.commit(job(job_id, "3"))
    shop.poll().expect(0, "deployed")


def test_nomad_drift_is_said_once_and_a_rotated_secret_needs_no_commit(shop, nomad, job_id):
    shop.plan(NOMAD)
    shop.remote.commit(job(job_id, "1"))
    words = ("watch", "plan.yaml", "--repo", shop.remote.path, "--interval", "500ms", "--listen", "0")
    poller = shop.project.start(*words).await_output('"outcome": "deployed", "exit_code"')
    address = address_of(poller)

    def metric(sample):
        return float(dict(line.rsplit(" ", 1) for line in get(f"{address}/metrics").text.splitlines())[sample])

    def polls():
        return metric('deployer_watch_polls_total{result="ok"}')

    nomad.call("DELETE", f"job/{job_id}")
    poller.await_output('"reason": "drift"')
    seen = polls()
    eventually(lambda: polls() > seen + 2)
    assert [metric(f'deployer_watch_{name}{{plan="plan.yaml"}}') for name in ("drift", "exit_code")] == [1, 4]
    assert poller.output().count('"message": "drift: ') == 1 and "was stopped" in poller.output()
    assert nomad.get(f"job/{job_id}")["Stop"]

    shop.secret.write_text("second-password")
    eventually(lambda: metric('deployer_watch_exit_code{plan="plan.yaml"}') == 0, 120)
    assert nomad.get(f"job/{job_id}")["TaskGroups"][0]["Tasks"][0]["Meta"] == {"pw": "second-password"}
    assert metric('deployer_watch_drift{plan="plan.yaml"}') == 0 and "-password" not in poller.output()


def test_nomad_a_mend_keeps_the_scaled_count_and_runs_no_migration(shop, nomad, job_id):
    scaling = "scaling {\n min = 1\n max = 3\n}"
    shop.plan(shop.migration(), NOMAD)
    for version in "12":
        shop.remote.commit(job(job_id, version, group=scaling))
        shop.poll().expect(0, "deployed")
    nomad.call("POST", f"job/{job_id}/scale", {"Count": 2, "Target": {"Group": "app"}})
    shop.poll("--drift", "mend").expect(0, "unchanged")
    edited = nomad.get(f"job/{job_id}")
    edited["TaskGroups"][0]["Tasks"][0]["Env"]["VERSION"] = "by hand"
    nomad.call("POST", "jobs", {"Job": edited})
    assert "Env of task app" in shop.poll().expect(4).steps["web"]["details"]["drift"][0]
    assert shop.poll("--drift", "mend").expect(0, "deployed").steps["web"]["details"]["mended"]
    assert nomad.serving(job_id) == ["2", "2"]
    shop.by_hand("rollback")
    assert nomad.serving(job_id) == ["1", "1"]
    nomad.call("DELETE", f"job/{job_id}")
    shop.poll("--drift", "mend").expect(4)
    assert nomad.get(f"job/{job_id}")["Stop"] and shop.log.read_text().split() == ["migrated"] * 2


def test_nomad_a_mend_does_not_loop(shop, nomad, job_id, tmp_path):
    broken = tmp_path / "broken"
    shop.plan(shop.migration(), {**NOMAD, "checks": [{"command": {"run": ["test", "!", "-e", str(broken)]}}]})
    shop.remote.commit(job(job_id, "1"))
    shop.poll().expect(0, "deployed")
    nomad.call("DELETE", f"job/{job_id}", purge="true")
    shop.poll("--drift", "mend").expect(0, "deployed")
    shop.poll("--drift", "mend").expect(0, "unchanged")

    broken.touch()
    nomad.call("DELETE", f"job/{job_id}")
    shop.poll("--drift", "mend").expect(4)
    again = shop.poll("--drift", "mend").expect(4)
    assert "not tried again" in again.result["cause"] and "phase" not in [event["event"] for event in again.events]
    broken.unlink()
    shop.poll("--drift", "mend", "--retry").expect(0, "deployed")

    nomad.call("DELETE", f"job/{job_id}")
    assert "keeps changing it" in shop.poll("--drift", "mend").expect(4).result["cause"]
    assert shop.log.read_text().split() == ["migrated"]


def test_nomad_a_pause_from_another_machine(shop, nomad, job_id):
    shop.plan(shop.migration(), NOMAD)
    shop.remote.commit(job(job_id, "1"))
    shop.poll().expect(0, "deployed")
    by_name = ("--target", "nomad", "--name", job_id)
    shop.project.new_machine()
    shop.by_hand("pause", "--reason", "the sale")
    assert shop.project.deployer("status", *by_name).expect(0).step["details"]["pause"]["reason"] == "the sale"
    nomad.call("DELETE", f"job/{job_id}")
    shop.remote.commit(job(job_id, "2"))
    shop.project.new_machine()
    paused = shop.poll("--drift", "mend").expect(0, "unchanged")
    assert paused.steps["migrate"]["reason"] == "paused" and paused.steps["web"]["details"]["drift"]
    shop.project.deployer("resume", *by_name).expect(0)
    shop.poll().expect(0, "deployed")
    shop.project.deployer("pause", *by_name).expect(0)
    shop.remote.commit(job(f"{job_id}-renamed", "3"))
    assert shop.poll().expect(0, "unchanged").steps["migrate"]["reason"] == "paused"
    assert nomad.serving(job_id) == ["2"]


def test_nomad_a_deleted_plan_is_named_on_another_machine_until_it_is_destroyed(shop, nomad, job_id):
    for name in "ab":
        plan = {"name": name, "steps": [{"nomad": {"job": f"{name}.hcl"}, **QUICK}]}
        shop.remote.commit({f"p/{name}.yaml": plan, f"p/{name}.hcl": jobspec(f"{job_id}-{name}", count=1)})

    def poll():
        return shop.project.deployer("watch", "p/*.yaml", "--repo", shop.remote.path, "--once").expect(0).result

    poll()
    shop.remote.git("rm", "-q", "p/b.yaml", "p/b.hcl")
    shop.remote.commit({})
    shop.project.new_machine()
    for _ in range(2):
        destroy = poll()["steps"][0]["cause"].partition("To remove it: deployer ")[2]
        assert f"--name {job_id}-b" in destroy
    shop.project.deployer(*destroy.split(), "--yes").expect(0)
    assert poll()["plan"] == "a"


class OnKubernetes:
    step = {"name": "web", "kubernetes": {"manifests": ["app.yaml.j2"]}, **QUICK}

    def files(self, tag, comment=""):
        objects = [self.migration, samples.deployment(tag, env=[{"name": "PW", "value": "{{ pw }}"}])]
        text = yaml.safe_dump_all(objects, indent=4 if comment else 2)
        return {"app.yaml.j2": f"# {comment}\n{text}"}


class OnHelm:
    step = {"name": "web", "helm": {"chart": "chart", "values": ["values.yaml.j2"]}, **QUICK}

    def files(self, tag, comment=""):
        web = samples.deployment("{{ .Values.tag }}", env=[{"name": "PW", "value": "{{ .Values.pw }}"}])
        objects = [as_hook(self.migration, "pre-install,pre-upgrade"), web]
        return {
            "chart/Chart.yaml": {"apiVersion": "v2", "name": "shop", "version": "1.0.0"},
            "chart/templates/app.yaml": f"# {comment}\n{yaml.safe_dump_all(objects, indent=4 if comment else 2)}",
            "values.yaml.j2": f"# {comment}\ntag: {tag}\npw: {{{{ pw }}}}\n",
        }


@pytest.mark.parametrize("kind", [OnKubernetes, OnHelm])
def test_in_a_cluster_drift_is_mended_and_holds_last(shop, kube, helm, kind):
    app = kind()
    app.migration = helm.recording("migrated")
    limits = {"minReplicas": 1, "maxReplicas": 3}
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    scaler = samples.manifest(
        "autoscaling/v2", "HorizontalPodAutoscaler", "web", spec={"scaleTargetRef": target, **limits}
    )
    shop.plan(app.step)
    for tag in (1, 2):
        shop.remote.commit(app.files(tag))
        shop.poll().expect(0, "deployed")
    migrations = helm.diary()
    kube.kubectl("delete", "jobs", "--all")
    kube.apply(scaler)
    kube.kubectl("scale", "deployment/web", "--replicas=2")
    shop.poll().expect(0, "unchanged")
    kube.kubectl("set", "image", "deployment/web", f"main={samples.IMAGE}:3")
    assert shop.poll().expect(4).result["reason"] == "drift"
    shop.poll("--drift", "mend").expect(0, "deployed")
    helm.await_serving("2", "2")
    kube.kubectl("set", "env", "deployment/web", "DEBUG=1")
    shop.poll("--drift", "mend").expect(0, "deployed")
    assert "DEBUG" not in str(kube.get("deployments", "web")["spec"])
    kube.kubectl("delete", "deployment/web")
    kube.kubectl("delete", "hpa/web")
    shop.poll("--drift", "mend").expect(0, "deployed")
    assert set(kube.serving()) == {"2"}
    assert helm.diary() == migrations

    shop.by_hand("rollback")
    shop.change_all_but_the_spec(app.step, app.files(2, "a comment"), "second")
    assert shop.is_held("--drift", "mend")
    helm.await_serving("1")
    shop.remote.commit(app.files(3))
    shop.poll().expect(0, "deployed")

    shop.by_hand("destroy", "--yes")
    shop.change_all_but_the_spec(app.step, app.files(3, "another comment"), "third")
    assert shop.is_held("--drift", "mend") and kube.names("deployments") == []
    shop.remote.commit(app.files(1))
    shop.poll().expect(0, "deployed")
