"""The poller against git over SSH, and over HTTPS with a token."""

import json
import os
import pty
import subprocess
import sys
from urllib.parse import quote

import pytest

from integration.gitops.git_servers import HttpsServer, SshServer, make_key
from integration.gitops.polling import Polls
from integration.pipelines.servers import Remote
from testkit.cli import shell
from testkit.harness import clean_environment

TOKEN = "s3cr3t/t0ken@$(x) %41"
LONE_TOKEN = "l0ne-s3cr3t"


@pytest.fixture
def remote(deployer, tmp_path):
    remote = Remote(tmp_path / "remote")
    remote.commit({"plan.yaml": {"name": "shop", "steps": [shell("cat version; env")]}, "version": "1"})
    return remote


@pytest.fixture
def ssh(tmp_path):
    with SshServer(tmp_path / "sshd") as server:
        yield server


@pytest.fixture
def https(tmp_path):
    logins = {"bot": TOKEN, "x-access-token": TOKEN, LONE_TOKEN: ""}
    with HttpsServer(tmp_path / "nginx", tmp_path, logins) as server:
        yield server


def once(deployer, url, **env):
    run = deployer("watch", "plan.yaml", "--repo", url, "--once", "-o", "json", "--report", "reports", **env)
    assert "s3cr3t" not in run.text and "PRIVATE KEY" not in run.text
    return run


def holding_a_token(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and "nginx" not in file.parts)
    return [file for file in files if b"s3cr3t" in file.read_bytes()]


def test_ssh_with_the_right_key_a_wrong_one_and_a_strange_host(deployer, remote, ssh):
    url, stranger = ssh.url(remote.path), make_key(ssh.folder / "stranger")
    for keys, reason in (
        ({"key": "stranger"}, "git-login"),
        ({"host_key": ""}, "unknown-host-key"),
        ({"host_key": stranger}, "changed-host-key"),
    ):
        result = once(deployer, url, **ssh.client(**keys)).expect(3, "refused").result
        assert (result["reason"], result["retryable"]) == (reason, False) and f":{ssh.port}" in result["cause"]
    once(deployer, url, **ssh.client()).expect(0, "deployed")


@pytest.mark.parametrize(("keys", "reason"), [({"host_key": ""}, "unknown-host-key"), ({"key": "locked"}, "git-login")])
def test_on_a_terminal_ssh_asks_nothing(remote, ssh, tmp_path, keys, reason):
    argv = [sys.executable, "-m", "deployer", "watch", "plan.yaml", "--repo", ssh.url(remote.path), "--once", "-ojson"]
    ours, terminal = pty.openpty()
    try:
        env = clean_environment(tmp_path) | ssh.client(**keys)
        done = subprocess.run(["setsid", "--ctty", "--wait", *argv], stdin=terminal, env=env, capture_output=True)
    finally:
        os.close(ours)
        os.close(terminal)
    assert (done.returncode, json.loads(done.stdout)["reason"]) == (3, reason)


def test_https_names_each_refusal(deployer, remote, https, tmp_path):
    for login, env, reason in (
        ("", https.trust, "git-login"),
        ("bot:wrong-s3cr3t", https.trust, "git-login"),
        ("wrong-s3cr3t", https.trust, "git-login"),
        ("", {**https.trust, "DEPLOYER_GIT_TOKEN": "wrong-s3cr3t"}, "git-login"),
        (f"bot:{quote(TOKEN, safe='')}", {}, "untrusted-certificate"),
    ):
        result = once(deployer, https.url("remote", login), **env).expect(3, "refused").result
        assert result["reason"] == reason and https.url("remote") in result["cause"]
    assert holding_a_token(tmp_path) == []


@pytest.mark.parametrize("login", [f"bot:{quote(TOKEN, safe='')}", LONE_TOKEN, "bot", ""])
def test_a_token_reaches_a_submodule_and_no_file(deployer, remote, https, tmp_path, login):
    (tmp_path / ".gitconfig").write_text("[credential]\nhelper = store\n")
    Remote(tmp_path / "library").commit({"version": "from the library"})
    remote.git("submodule", "-q", "add", "../library")
    remote.commit({"plan.yaml": {"name": "shop", "steps": [shell("cat library/version; env")]}})
    token = {} if "s3cr3t" in login else {"DEPLOYER_GIT_TOKEN": TOKEN}
    run = once(deployer, https.url("remote", login), **https.trust, **token).expect(0, "deployed")
    assert "from the library" in run.text
    assert holding_a_token(tmp_path) == []


def test_a_token_is_not_sent_to_a_submodules_other_server(deployer, remote, https, tmp_path):
    Remote(tmp_path / "library").commit({})
    remote.git("submodule", "-q", "add", "../library")
    with HttpsServer(tmp_path / "other", tmp_path, {"x-access-token": TOKEN}) as other:
        remote.git("config", "-f", ".gitmodules", "submodule.library.url", other.url("library"))
        remote.commit({})
        (tmp_path / "both.pem").write_text("".join((each.folder / "ca.pem").read_text() for each in (https, other)))
        run = once(deployer, https.url("remote"), GIT_SSL_CAINFO=f"{tmp_path}/both.pem", DEPLOYER_GIT_TOKEN=TOKEN)
    assert run.expect(3).result["reason"] == "git-login" and f":{other.port}" in run.result["cause"]


@pytest.mark.parametrize("kind", ["ssh", "https"])
def test_a_server_that_goes_away_is_named_once_and_followed_again(request, remote, monkeypatch, kind):
    server = request.getfixturevalue(kind)
    env = server.client() if kind == "ssh" else {**server.trust, "DEPLOYER_GIT_TOKEN": TOKEN}
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    poll = Polls(server.url(remote.path if kind == "ssh" else "remote"))
    assert poll() == ["deployed"]
    server.stop()
    assert poll() == ["unreachable"] and f":{server.port}" in poll.results[0]["cause"]
    assert [poll(), poll(), poll.poller.monitor.health()[0]] == [[], [], 503]
    remote.commit({"version": "2"})
    server.start()
    assert [poll(), poll.poller.monitor.health()[0]] == [["deployed"], 200]

    server.freeze()
    with monkeypatch.context() as impatient:
        impatient.setattr("deployer.gitops.repository._ASK_SECONDS", 1)
        assert poll() == ["unreachable"] and "no answer within" in poll.results[0]["cause"]


def test_a_download_that_stalls_is_given_up(deployer, remote, https, monkeypatch):
    """A commit's ID needs no question, so the download is the first that the server is asked for."""
    monkeypatch.setattr("deployer.gitops.repository._SILENT_SECONDS", 1)
    https.freeze()
    words = ("watch", "plan.yaml", "--repo", https.url("remote"), "--ref", remote.git("rev-parse", "HEAD"), "--once")
    assert "no answer within" in deployer(*words, **https.trust).expect(3).stdout
