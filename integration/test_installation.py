"""The README's commands, and an installed copy outside the checkout."""

import contextlib
import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import zipfile

import psutil
import pytest

from integration.nomad import binary
from testkit.harness import clean_environment
from testkit.source import committed, working_tree
from testkit.tools import CACHE, Unavailable

PLAN = {"name": "outside", "steps": [{"command": {"run": ["true"]}}]}


def sh(*argv, **options):
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def clone(tmp_path):
    return working_tree(tmp_path / "clone")


def test_the_demo_sets_itself_up_and_leaves_nothing_behind(clone, tmp_path_factory):
    binary.any_nomad()
    scratch = tmp_path_factory.mktemp("demo")  # short, since Nomad's sockets go below it
    said = sh("./demo.sh", cwd=clone, env={**os.environ, "DEPLOYER_TEST_CACHE": str(CACHE), "TMPDIR": str(scratch)})
    assert "FATAL: DATABASE_URL is not set" in said
    assert "release 3: rolled-back" in said
    assert list(scratch.iterdir()) == []
    assert [p for p in psutil.process_iter(["cmdline"]) if str(scratch) in str(p.info["cmdline"])] == []


def assert_the_packages_hold_what_they_must(clone, wheel, sdist):
    package = {str(file.relative_to(clone)) for file in clone.glob("deployer/**/*") if file.is_file()}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == package
    with tarfile.open(sdist) as archive:
        names = {member.name.partition("/")[2] for member in archive if member.isfile()}
    beside = "CHANGELOG.md MANIFEST.in PKG-INFO README.md install.sh pyproject.toml requirements/run.txt setup.cfg"
    assert {name for name in names if ".egg-info/" not in name} == package | {*beside.split()}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_outside_the_checkout(clone, tmp_path, source):
    if source == "wheel":
        sh(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", clone)  # the wheel is made from the sdist
        (requirement,) = (tmp_path / "dist").glob("deployer_plans-*.whl")
        assert_the_packages_hold_what_they_must(clone, requirement, *(tmp_path / "dist").glob("*.tar.gz"))
    else:
        requirement = f"git+{committed(clone).as_uri()}"
    venv, work = tmp_path / "venv", tmp_path / "work"
    sh(sys.executable, "-m", "venv", "--without-pip", venv)
    sh(sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--no-deps", requirement)
    # The demo's test installs the dependencies afresh; these are borrowed, without the editable checkout.
    (site,) = venv.glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(clone)
    work.mkdir()
    (work / "plan.yaml").write_text(json.dumps(PLAN))
    options = {"cwd": work, "env": clean_environment(work)}
    assert str(site) in sh(venv / "bin/python", "-c", "import deployer; print(deployer.__file__)", **options)
    assert "release 1: deployed" in sh(venv / "bin/deployer", "run", "plan.yaml", "--report", "report", **options)
    assert list((work / "report").glob("*.html"))
    assert "nomad" in sh(venv / "bin/deployer", "schema", **options)


@pytest.mark.parametrize("tampered", [False, True])
def test_a_downloaded_nomad_must_match_its_checksum(tmp_path, monkeypatch, tampered):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("nomad", "#!/bin/sh\n")
    name, checksum = "nomad_1.0.0_linux_amd64.zip", hashlib.sha256(packed.getvalue()).hexdigest()
    files = {"nomad_1.0.0_SHA256SUMS": f"{checksum}  {name}\n".encode(), name: packed.getvalue() + b"x" * tampered}
    monkeypatch.setattr(binary, "_get", lambda url: files[url.rpartition("/")[2]])
    monkeypatch.setattr(binary.platform, "system", lambda: "Linux")
    monkeypatch.setattr(binary.platform, "machine", lambda: "x86_64")
    with pytest.raises(Unavailable, match="checksum") if tampered else contextlib.nullcontext():
        binary.download("1.0.0", tmp_path / "nomad")
    assert os.access(tmp_path / "nomad", os.X_OK) is not tampered
