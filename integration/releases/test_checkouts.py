"""The guards `older-commit` and `other-plan`, on real git."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from deployer.state.git import checkout_of
from integration.kubernetes.samples import deployment
from integration.nomad.jobs import jobspec
from integration.pipelines.servers import Remote


class Site:
    def __init__(self, deployer, folder):
        self.deployer, self.folder, self.remote = deployer, folder, Remote(folder / "remote")
        self.minute = 0

    def commit(self, version, **files):
        self.minute += 1
        run = ["sh", "-c", f"echo {version} > {self.folder}/live"]
        plan = {"name": "shop", "steps": [{"command": {"run": run, "rollback": ["true"]}, "when": "changed"}]}
        self.remote.commit({"plan.yaml": plan, **files})
        date = {"GIT_COMMITTER_DATE": f"2030-01-01T12:{self.minute:02}:00Z"}
        amend = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-q", "--amend", "-C@"]
        subprocess.run(amend, cwd=self.remote.path, env={**os.environ, **date}, check=True)
        return self.remote.git("rev-parse", "HEAD")

    def clone(self, name, *options):
        self.remote.git("clone", "-q", *options, f"file://{self.remote.path}", self.folder / name)

    def run(self, checkout, *options, **env):
        return self.deployer("run", f"{checkout}/plan.yaml", "-o", "json", *options, **env)

    @property
    def live(self):
        return Path("live").read_text().strip()


@pytest.fixture
def site(deployer, tmp_path):
    return Site(deployer, tmp_path)


@pytest.mark.parametrize("slow", [(), ("--depth=1",)], ids=["full", "shallow"])
@pytest.mark.parametrize("fast", [(), ("--depth=1",)], ids=["full", "shallow"])
def test_a_slower_pipeline_does_not_overwrite_a_newer_commit(site, slow, fast):
    site.commit("a")
    site.clone("slow", *slow)
    site.commit("between")
    newer = site.commit("b")
    site.clone("fast", *fast)
    site.run("fast").expect(0, "deployed")
    refused = site.run("slow").expect(3).result
    assert (refused["reason"], newer[:12] in refused["cause"], site.live) == ("older-commit", True, "b")
    site.run("slow", "--allow", "older-commit").expect(0, "deployed")
    site.run("fast").expect(0, "deployed")


def test_an_old_commit_on_a_laptop_is_refused_until_someone_rolls_back(site):
    first = site.commit("a")
    site.run("remote").expect(0)
    site.commit("b")
    site.run("remote").expect(0)
    site.remote.git("checkout", "-q", first)
    site.run("remote").expect(3)
    site.deployer("rollback", "remote/plan.yaml").expect(0)
    site.run("remote", "--force").expect(0, "deployed")
    (release, *_) = site.deployer("history", "remote/plan.yaml", "-o", "json").step["details"]["releases"]
    assert (release["commit"], release["author"], release["plan_file"]) == (first, "test", "plan.yaml")


def test_a_newer_commit_that_changed_nothing_counts_too(site):
    site.commit("a")
    site.run("remote").expect(0, "deployed")
    site.clone("oldest")
    site.commit("mistake")
    site.clone("slow")
    site.commit("a")
    site.run("remote").expect(0, "unchanged")
    site.run("oldest").expect(0, "unchanged")
    site.run("slow").expect(3)


@pytest.mark.parametrize("depth", [(), ("--depth=1",)], ids=["full", "shallow"])
def test_an_older_commit_of_another_branch_is_no_step_back(site, depth):
    site.commit("a")
    site.remote.git("checkout", "-q", "-b", "hotfix")
    site.commit("fix")
    site.clone("hotfix", *depth)
    site.remote.git("checkout", "-q", "main")
    site.commit("b")
    site.run("remote").expect(0)
    site.run("hotfix").expect(0, "deployed")


def test_a_plan_file_is_the_same_in_any_checkout_of_its_repository(site, tmp_path):
    site.commit("a", **{"other/plan.yaml": ""})
    site.commit("b")
    addresses = ["git@git.example.com:Team/shop.git", "https://ci:t0ken@git.example.com:8443/team/shop/"]
    for name, address in zip(("ssh", "https"), addresses, strict=True):
        site.clone(name, *(["--depth=1"] if name == "https" else []))
        site.remote.git("-C", tmp_path / name, "remote", "set-url", "origin", address)
    unrelated = Remote(tmp_path / "unrelated")
    unrelated.commit({"plan.yaml": ""})
    ours, https = checkout_of(tmp_path / "ssh/plan.yaml"), checkout_of(tmp_path / "https/plan.yaml")
    others = ("remote/plan.yaml", "ssh/other/plan.yaml", "unrelated/plan.yaml", "loose.yaml")
    assert [ours.is_other_plan_file(checkout_of(tmp_path / file)) for file in others] == [False, True, True, True]
    assert not ours.is_other_plan_file(https)
    assert "t0ken" not in https.model_dump_json()


def test_a_plan_of_the_same_name_does_not_prune_anothers_deployment(kube, project):
    for folder in ("blog", "wiki"):
        project.write(f"{folder}/app.json", deployment(name=folder))
        step = {"kubernetes": {"manifests": "app.json"}, "wait": {"stable_for": "0s"}}
        project.plan(step, file=f"{folder}/plan.yaml")
    project.deployer("run", "blog/plan.yaml").expect(0)
    refused = project.deployer("run", "wiki/plan.yaml").expect(3).result
    assert (refused["reason"], "blog/plan.yaml" in refused["cause"]) == ("other-plan", True)
    assert kube.names("deployments") == ["blog"]

    (project.path / "blog").rename(project.path / "moved")
    project.write("moved/app.json", json.dumps(deployment(2, name="blog")))
    project.deployer("run", "moved/plan.yaml").expect(0, "deployed")


def test_a_plan_of_the_same_name_does_not_stop_anothers_nomad_job(nomad, project, job_id):
    for folder in ("blog", "wiki"):
        project.write(f"{folder}/job.hcl", jobspec(f"{job_id}-{folder}", count=1))
        step = {"nomad": {"job": "job.hcl", "family": job_id}, "wait": {"stable_for": "0s"}}
        project.plan(step, file=f"{folder}/plan.yaml")
    project.deployer("run", "blog/plan.yaml").expect(0)
    assert project.deployer("run", "wiki/plan.yaml").expect(3).result["reason"] == "other-plan"
    assert nomad.serving(f"{job_id}-blog") == ["1"]
