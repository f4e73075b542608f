"""`watch --once` on real git. Each call is a new poller, so each is a restart too."""

import json
import shutil
import subprocess

import pytest

from integration.pipelines.servers import Remote
from testkit.cli import shell


class Site:
    """A plan whose script logs the file `version`, and fails if that starts with "bad"."""

    def __init__(self, deployer, folder):
        self.deployer, self.log, self.remote = deployer, folder / "log", Remote(folder / "remote")
        self.log.touch()
        self.plan()
        self.remote.commit(
            {"deploy.sh": f"cat $1 >> {self.log}; echo >> {self.log}; ! grep -q ^bad $1", "version": "1"}
        )

    def plan(self, **keys):
        step = {"command": {"run": ["sh", "deploy.sh", "version"], "rollback": ["true"]}, **keys}
        return self.remote.commit({"plan.yaml": {"name": "shop", "steps": [step]}})

    def poll(self, *options, plan="plan.yaml", ref="main", **files):
        if files:
            self.remote.commit(files)
        return self.deployer("watch", plan, "--repo", "remote", "--ref", ref, "--once", "-o", "json", *options)

    def by_hand(self, command):
        return self.deployer(command, "remote/plan.yaml", "-o", "json")

    @property
    def deployed(self):
        return self.log.read_text().split()


@pytest.fixture
def site(deployer, tmp_path):
    return Site(deployer, tmp_path)


def test_only_the_newest_commit_that_changes_the_plan_is_deployed(site, tmp_path):
    site.poll().expect(0, "deployed")
    assert site.poll().expect(0, "unchanged").step["reason"] == "nothing-new"
    shutil.rmtree(tmp_path / "state/watch")
    site.poll(README="words").expect(0, "unchanged")
    site.remote.commit({"version": "2"})
    site.poll(version="3").expect(0, "deployed")
    site.poll(version="1").expect(0, "deployed")
    site.poll("--force").expect(0, "deployed")
    assert site.deployed == ["1", "3", "1", "1"]


def test_a_failure_is_held_until_the_input_or_its_rules_change_or_it_is_told(site):
    site.poll().expect(0)
    site.poll(version="bad").expect(1, "rolled-back")
    held = site.poll(README="words").expect(1, "failed")
    assert held.result["reason"] == "held" and "release 2" in held.result["cause"]
    site.poll("--retry").expect(1, "rolled-back")
    site.poll().expect(1, "failed")
    site.plan(wait={"timeout": "1h"})
    site.poll().expect(1, "rolled-back")
    site.poll(version="2").expect(0, "deployed")
    site.poll("--retry").expect(0, "unchanged")
    assert site.deployed == ["1", "bad", "bad", "bad", "2"]


def test_rollbacks_by_hand_are_not_undone(site):
    for version in "123":
        site.poll(version=version).expect(0, "deployed")
    for _ in range(2):
        site.by_hand("rollback").expect(0)
        assert site.poll(README="words").expect(0, "unchanged").step["reason"] == "held"
    site.plan(wait={"timeout": "1h"})
    site.poll().expect(0, "unchanged")
    site.poll(version="4").expect(0, "deployed")
    assert site.deployed == ["1", "2", "3", "4"]


def test_a_fix_by_hand_stays_until_a_commit_changes_the_plan(site):
    site.poll(version="bad").expect(1)
    (site.remote.path / "version").write_text("fix")
    site.by_hand("run").expect(0)
    site.poll().expect(0, "unchanged")
    assert site.deployed == ["bad", "fix"]


def test_a_fix_by_hand_that_is_committed_and_then_reverted_is_undone(site):
    def plan(version):
        return {"plan.yaml": {"name": "shop", "steps": [shell(f"echo {version} >> {site.log}", when="changed")]}}

    site.poll(**plan("1")).expect(0, "deployed")
    site.remote.commit(plan("fix"))
    site.by_hand("run").expect(0, "deployed")
    site.poll().expect(0, "unchanged")
    site.poll(**plan("1")).expect(0, "deployed")
    assert site.deployed == ["1", "fix", "1"]


@pytest.mark.parametrize(
    ("left", "undone"),
    [({"status": "rolled-back"}, 1), ({"status": "rolling-back"}, 1), ({"status": "rolling-back", "undid": []}, 2)],
    ids=["after-the-rollback", "after-its-command", "during-its-command"],
)
def test_after_a_kill_only_the_failed_release_is_rolled_back(site, tmp_path, left, undone):
    steps = [shell("cat version", "migrate"), shell("grep -v bad version", rollback=f"echo undone >> {site.log}")]
    site.poll(**{"plan.yaml": {"name": "shop", "steps": steps}}).expect(0)
    site.poll(version="bad").expect(1)
    for file in tmp_path.glob("state/*/record"):
        record = json.loads(file.read_text()) | {"hold": None}
        record["releases"][-1] |= left if record["step"] == "web" else {"status": "healthy"}
        file.write_text(json.dumps(record))
    site.poll().expect(1)
    assert site.poll().expect(1).result["reason"] == "held"
    assert site.deployed == ["undone"] * undone


def test_the_commit_counts_only_for_a_plan_that_uses_it(site):
    def plan(name, word):
        return {"name": name, "steps": [shell(f"echo {word} >> {site.log}")]}

    first = site.remote.commit({"p/a.yaml": plan("a", "{{ commit }}"), "p/b.yaml": plan("b", "b")})
    site.poll(plan="p/*.yaml").expect(0)
    second = site.remote.commit({"README": "words"})
    site.poll(plan="p/*.yaml").expect(0)
    assert site.deployed == [first, "b", second]
    assert second[:12] in site.deployer("history", "remote/p/a.yaml").expect(0).stdout


def test_each_plan_gets_a_clean_checkout_and_a_broken_one_stops_no_other(site):
    litter = shell("touch litter; echo dirty > version")
    look = shell(f"test ! -e litter && cat version >> {site.log}")
    files = {"p/a.yaml": {"name": "a", "steps": [litter]}, "p/b.yaml": "steps: [", "p/version": "clean"}
    site.remote.commit({**files, "p/c.yaml": {"name": "c", "steps": [look]}, ".gitignore": "litter"})
    run = site.poll("missing.yaml", plan="p/*.yaml").expect(2)
    assert [e["outcome"] for e in run.events if e["event"] == "result"] == [
        "deployed",
        "invalid",
        "deployed",
        "invalid",
    ]
    assert site.deployed == ["clean"]
    assert "no plan in commit" in site.poll(plan="q/*.yaml").expect(2).result["cause"]


def test_var_files_come_from_the_commit(site):
    plan = {"name": "shop", "vars": {"v": None}, "steps": [shell(f"echo {{{{ v }}}} >> {site.log}")]}
    site.remote.commit({"plan.yaml": plan, "prod.yaml": "v: 7", "staging.yaml": "v: 1"})
    site.poll("--var-file", "prod.yaml").expect(0, "deployed")
    site.poll("--var-file", "prod.yaml", **{"staging.yaml": "v: 8"}).expect(0, "unchanged")
    assert site.deployed == ["7"]


def test_force_pushes_tags_and_pinned_commits(site):
    first = site.remote.git("rev-parse", "HEAD")
    site.poll(version="2").expect(0, "deployed")
    site.remote.commit({"version": "3"}, "--amend")
    site.poll().expect(0, "deployed")
    site.remote.git("tag", "-a", "-m", "old", "v1", first)
    assert site.poll(ref="v1").expect(0, "deployed").result["commit"] == first
    assert site.poll(ref=first).expect(0, "unchanged").result["commit"] == first
    site.remote.git("branch", "old/main", first)
    site.poll().expect(0, "deployed")
    site.remote.git("tag", "main", first)
    assert "ambiguous" in site.poll().expect(2).result["cause"]
    assert site.poll(ref="nope").expect(3).result["reason"] == "unknown-ref"
    assert site.deployed == ["2", "3", "1", "3"]


def test_what_a_killed_git_left_or_damaged_is_mended(site, tmp_path):
    site.poll().expect(0)
    (git_dir,) = tmp_path.glob("state/watch/*/checkout/.git")
    (git_dir / "index.lock").touch()
    site.poll(version="2").expect(0, "deployed")
    shutil.rmtree(git_dir / "objects")
    site.poll(version="3")
    site.poll().expect(0)
    assert site.deployed == ["1", "2", "3"]


def test_an_unreachable_remote_is_retryable_and_its_token_is_never_shown_or_stored(deployer, tmp_path):
    config = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "protocol.http.allow", "GIT_CONFIG_VALUE_0": "never"}
    url = "http://bot:s3cr3t-t0ken@127.0.0.1/shop.git"
    run = deployer("watch", "plan.yaml", "--repo", url, "--once", "-o", "json", **config).expect(3, "refused")
    assert run.result["retryable"] and "http://127.0.0.1/shop.git" in run.result["cause"]
    assert "s3cr3t" not in run.text
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and b"s3cr3t" in file.read_bytes()]


def test_from_a_git_hook_it_leaves_the_hooks_repository_alone(site):
    (site.remote.path / "untracked").touch()
    hook = {"GIT_DIR": str(site.remote.path / ".git"), "GIT_WORK_TREE": str(site.remote.path)}
    site.deployer("watch", "plan.yaml", "--repo", "remote", "--once", **hook).expect(0)
    assert site.remote.git("status", "--short", "--branch").split("\n") == ["## main", "?? untracked"]


def test_submodules_are_checked_out_and_count_as_input(site, tmp_path):
    (tmp_path / ".gitconfig").write_text('[protocol "file"]\nallow = always\n')
    library = Remote(tmp_path / "library")
    library.commit({"version": "a\n"})
    site.remote.git("submodule", "-q", "add", "../library")
    site.poll(**{"plan.yaml": {"name": "shop", "steps": [shell(f"cat library/version >> {site.log}")]}}).expect(0)
    library.commit({"version": "b\n"})
    site.poll(README="words").expect(0, "unchanged")
    site.remote.git("submodule", "-q", "update", "--remote")
    site.poll(README="more").expect(0, "deployed")
    assert site.deployed == ["a", "b"]


def test_signed_commits(site, tmp_path):
    for name in ("trusted", "stranger"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", name], check=True)
    (tmp_path / "signers").write_text("test@example.com " + (tmp_path / "trusted.pub").read_text())
    site.remote.git("config", "gpg.format", "ssh")
    assert site.poll("--require-signed").expect(3).result["reason"] == "unsigned-commit"
    site.remote.commit({"version": "2"}, f"-S{tmp_path}/stranger")
    assert site.poll("--allowed-signers", "signers").expect(3).result["reason"] == "unsigned-commit"
    site.remote.commit({"version": "3"}, f"-S{tmp_path}/trusted")
    site.poll("--require-signed").expect(3)
    site.poll("--allowed-signers", "signers").expect(0, "deployed")
    assert site.deployed == ["3"]


def test_data_inside_the_checkout_is_refused(site):
    plan = {"name": "game", "steps": [{"steamcmd": {"app": 740, "install_dir": "server"}}]}
    assert site.poll(**{"plan.yaml": plan}).expect(3).result["reason"] == "data-in-checkout"


@pytest.mark.parametrize(
    "words",
    [
        "/plan.yaml",
        "../plan.yaml",
        "p --interval 0",
        "p --retry",
        "p --listen x",
        "p --ref=--upload-pack=x",
        "p --ref a --tags b",
        "p --pre-releases",
    ],
)
def test_bad_usage(deployer, words):
    assert "Error: " in deployer("watch", *words.split(), "--repo", "remote").expect(2).stderr


def test_a_held_failure_whose_rollback_failed_still_needs_attention(site):
    site.plan(command={"run": ["sh", "deploy.sh", "version"], "rollback": ["false"]})
    site.poll(version="bad").expect(4)
    held = site.poll().expect(4, "needs-attention").result
    assert held["reason"] == "held" and "--once --retry" in held["cause"] and "status" in held["next"]


def test_a_command_that_names_no_file_says_what_the_poller_cannot_see(site):
    site.plan(command={"run": ["true"]})
    site.poll().expect(0, "deployed")
    assert "`inputs`" in site.poll().expect(0, "unchanged").step["warnings"][0]


def test_a_build_tool_reads_its_whole_folder(site, tmp_path):
    tool = tmp_path / "make"
    tool.write_text(f"#!/bin/sh\ncat version >> {site.log}; echo >> {site.log}")
    tool.chmod(0o755)
    site.plan(command={"run": [str(tool), "deploy"]})
    site.poll().expect(0, "deployed")
    assert site.poll(**{"README": "words", "docs/use.md": "words"}).expect(0, "unchanged").step["warnings"] == []
    site.poll(version="2").expect(0, "deployed")
    site.plan(command={"run": [str(tool), "deploy"], "inputs": ["deploy.sh"]})
    site.poll().expect(0, "deployed")
    site.poll(version="3").expect(0, "unchanged")
    assert site.deployed == ["1", "2", "2"]


def test_a_hold_outlasts_a_fix_by_hand_that_fails(site, tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("first-password")
    command = {"run": ["sh", "deploy.sh", "version"], "rollback": ["true"], "env": {"PW": "{{ pw }}", "V": "{{ v }}"}}
    keys = {"vars": {"v": "git"}, "secrets": {"pw": {"file": str(secret)}}}
    site.poll(**{"plan.yaml": {"name": "shop", **keys, "steps": [{"command": command}]}}).expect(0, "deployed")
    site.poll(version="2").expect(0, "deployed")
    site.by_hand("rollback").expect(0)
    for fix, code in (("bad", 1), ("fix", 0)):
        (site.remote.path / "version").write_text(fix)
        site.deployer("run", "remote/plan.yaml", "--var", "v=hand").expect(code)
        secret.write_text(f"password-after-{fix}")
        site.poll().expect(0, "unchanged")
    site.poll(version="3").expect(0, "deployed")
    assert site.deployed == ["1", "2", "bad", "fix", "3"]


def test_a_hold_ends_when_the_release_is_put_back_or_a_step_is_added(site):
    for version in "12":
        site.poll(version=version).expect(0, "deployed")
    site.by_hand("rollback").expect(0)
    site.deployer("rollback", "remote/plan.yaml", "--to", "2", "--allow", "already-undone").expect(0)
    assert site.poll().expect(0, "unchanged").step["reason"] == "nothing-new"
    site.by_hand("rollback").expect(0)
    assert site.poll().expect(0, "unchanged").step["reason"] == "held"
    plan = json.loads((site.remote.path / "plan.yaml").read_text())
    site.poll(**{"plan.yaml": {**plan, "steps": [shell("true", "migrate"), *plan["steps"]]}}).expect(0, "deployed")


def test_a_pause_stops_every_deploy_and_outlasts_a_destroy(site):
    assert "state directory" in site.by_hand("pause").expect(3).result["cause"]
    site.poll().expect(0, "deployed")
    site.deployer("pause", "remote/plan.yaml", "--reason", "the sale").expect(0)
    assert "the sale" in site.deployer("status", "remote/plan.yaml").expect(0).stdout
    paused = site.poll("--force", version="2").expect(0, "unchanged").step
    assert paused["reason"] == "paused" and "the sale" in paused["cause"]
    site.deployer("destroy", "remote/plan.yaml", "--yes").expect(0)
    assert site.poll(version="3").expect(0).step["reason"] == "paused"
    site.by_hand("resume").expect(0)
    assert site.by_hand("resume").expect(0).step["findings"] == ["was not paused"]
    site.poll().expect(0, "deployed")
    assert site.deployed == ["1", "3"]


class Tags:
    def __init__(self, site):
        self.site, self.git = site, site.remote.git
        step = shell(f"echo {{{{ tag }}}}=$(cat version) >> {site.log}; ! grep -q bad version", rollback="true")
        site.remote.commit({"plan.yaml": {"name": "shop", "steps": [step]}})

    def release(self, tag, version):
        self.site.remote.commit({"version": version})
        self.git("tag", "-f", "-a", "-m", "release", tag)

    def poll(self, *options):
        words = ("watch", "plan.yaml", "--repo", "remote", "--tags", "v*", "--once", "-o", "json")
        return self.site.deployer(*words, *options)


def test_the_highest_released_tag_is_followed(site):
    tags = Tags(site)
    assert tags.poll().expect(3).result["reason"] == "unknown-ref"
    for tag, version in (("v1.10.0", "a"), ("v1.9.0", "b"), ("v2.0.0-rc.1", "c"), ("other-3.0.0", "d")):
        tags.release(tag, version)
    assert tags.poll().expect(0, "deployed").events[0]["tag"] == "v1.10.0"
    tags.poll().expect(0, "unchanged")
    tags.poll("--pre-releases").expect(0, "deployed")
    assert tags.poll().expect(3).result["reason"] == "older-tag"
    tags.git("tag", "v2.0.0", "v2.0.0-rc.1^{}")
    tags.poll().expect(0, "deployed")
    assert site.deployed == ["v1.10.0=a", "v2.0.0-rc.1=c", "v2.0.0=c"]
    assert "tag=v2.0.0" in site.deployer("status", "remote/plan.yaml").expect(0).stdout
    site.by_hand("rollback").expect(0)
    assert tags.poll().expect(0).step["reason"] == "held"


def test_a_deleted_or_moved_tag_deploys_nothing_unasked(site, tmp_path):
    tags = Tags(site)
    tags.release("v1.0.0", "a")
    tags.release("v1.1.0", "b")
    tags.poll().expect(0, "deployed")
    tags.git("tag", "-d", "v1.1.0")
    shutil.rmtree(tmp_path / "state/watch")
    assert "v1.1.0 is deployed" in tags.poll().expect(3).result["cause"]
    tags.release("v1.1.0", "c")
    assert tags.poll().expect(3).result["reason"] == "moved-tag"
    tags.poll("--retry").expect(0, "deployed")
    tags.release("v1.2.0", "bad")
    tags.poll().expect(1)
    tags.release("v1.2.0", "d")  # it never went live, so it may be made again
    tags.poll().expect(0, "deployed")
    assert site.deployed == ["v1.1.0=b", "v1.1.0=c", "v1.2.0=bad", "v1.2.0=d"]


def test_a_tag_that_changed_nothing_may_not_move_either(site):
    tags = Tags(site)
    site.plan()
    for tag, outcome in (("v1.0.0", "deployed"), ("v1.0.1", "unchanged")):
        tags.release(tag, "a")
        tags.poll().expect(0, outcome)
    tags.release("v1.0.1", "b")
    assert tags.poll().expect(3).result["reason"] == "moved-tag"
