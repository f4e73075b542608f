"""The Containerfile, built and run by Buildah. The base image is made from Debian's packages."""

import json
import os
import re
import shutil
import ssl
import subprocess

import pytest

from integration.helm.releases import HELM_4
from integration.kubernetes.cluster import helm_bin, kubernetes_bin
from testkit.harness import ROOT
from testkit.source import pins, working_tree
from testkit.tools import CACHE, Unavailable, conda_bin, debian, installing

CONTAINERFILE = (ROOT / "Containerfile").read_text()
SUITE = re.search(r"BASE=debian:(\w+)-slim", CONTAINERFILE)[1]
PLAN = {"name": "inside", "steps": [{"command": {"run": ["sh", "-c", "id -u > user"]}}]}


def base_archive():
    """A minimal Debian, which reaches its mirror with this machine's settings."""
    archive = CACHE / f"debian-{SUITE}.tar"
    with installing("debian-base"):
        if not archive.exists():
            keys = "Acquire::Check-Valid-Until", "Acquire::Check-Date", "Acquire::http"
            settings = subprocess.check_output(["apt-config", "dump", "--no-empty", *keys], text=True).splitlines()
            options = [f"--aptopt={line}" for line in (*settings, 'Acquire::Retries "3";')]
            partial = archive.with_suffix(".partial.tar")
            argv = ["mmdebstrap", "--variant=apt", "--dpkgopt=force-unsafe-io", *options, SUITE, partial]
            done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True)
            if done.returncode:
                raise Unavailable(f"mmdebstrap failed: {done.stderr[-1500:]}")
            partial.rename(archive)
    return archive


@pytest.fixture
def buildah(tmp_path):
    """Runs Buildah with a store of its own, in which `localhost/base` is the only image."""
    if os.geteuid():
        raise Unavailable("building an image in a chroot needs root")
    debian("buildah", "mmdebstrap")
    store = tmp_path / "store"

    def run(*words):
        argv = ["buildah", "--root", store / "root", "--runroot", store / "run", "--storage-driver", "vfs", *words]
        env = {**os.environ, "BUILDAH_ISOLATION": "chroot"}
        done = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode == 0, (done.stdout + done.stderr)[-4000:]
        return done.stdout.strip()

    base = run("from", "scratch")
    run("add", base, base_archive(), "/")
    # pip in the image trusts the same authorities as this machine, whose index may be a mirror.
    run("copy", base, os.path.realpath(ssl.get_default_verify_paths().cafile), "/etc/index-authorities.crt")
    run("config", "--env", "PIP_CERT=/etc/index-authorities.crt", "--env", "PIP_COMPILE=false", base)  # and saves time
    run("commit", "--rm", base, "localhost/base")
    yield run
    shutil.rmtree(store)


@pytest.mark.timeout(1500)
def test_the_image_builds_and_deploys_as_a_user_who_is_not_root(buildah, tmp_path):
    source = working_tree(tmp_path / "source")
    buildah("build", "--pull-never", "--build-arg", "BASE=localhost/base", "--tag", "deployer", source)

    # The manual's way of adding programs.
    tools = tmp_path / "tools"
    tools.mkdir()
    (recipe,) = re.findall(r"(?s)```dockerfile\n(.*?)```", (ROOT / "docs/ci.md").read_text())
    (tools / "Containerfile").write_text(recipe)
    for program in (
        helm_bin(HELM_4) / "helm",
        kubernetes_bin() / "kubectl",
        conda_bin("sops", "go-sops", "age") / "sops",
    ):
        shutil.copy(program, tools)
    buildah("build", "--pull-never", "--tag", "with-tools", tools)

    config = json.loads(buildah("inspect", "--type", "image", "with-tools"))["OCIv1"]["config"]
    container = buildah("from", "--pull-never", "with-tools")

    def inside(*command):
        return buildah("run", container, "--", *config["Entrypoint"], *command)

    assert "Usage: deployer" in inside(*config["Cmd"])
    inside("sh", "-c", 'printf %s "$0" > plan.yaml', json.dumps(PLAN))
    assert "release 1: deployed" in inside("deployer", "run", "plan.yaml")
    assert inside("cat", "/work/user") == config["User"] == "10001"
    inside("sh", "-ec", "test ! -w /opt/deployer/bin; test ! -e /source/install.sh; git --version; ssh -V")
    inside("sh", "-ec", "helm version; kubectl version --client; sops --help")
    frozen = inside("/opt/deployer/bin/pip", "freeze").lower().split()
    assert f"kubernetes=={pins('run.txt')['kubernetes']}" in frozen
