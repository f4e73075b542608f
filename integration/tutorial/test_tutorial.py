"""The tutorial's pages, run as they are written, outside the checkout.

Each page runs with one kind of install. With DEPLOYER_TEST_TUTORIAL=all it runs with both.
`pytest -s` prints the output as it is today, to paste into a page.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import filelock
import pytest

from testkit import pages
from testkit.harness import ROOT, clean_environment
from testkit.source import committed, working_tree


def sources(usual):
    return ["wheel", "git"] if os.environ.get("DEPLOYER_TEST_TUTORIAL") == "all" else [usual]


@pytest.fixture
def source(request, tmp_path):
    """What pip is given: the working tree as a wheel, or as a git URL."""
    clone = working_tree(tmp_path / "clone")
    if request.param == "git":
        return f"git+{committed(clone).as_uri()}"
    build = [sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path / "dist", clone]
    built = subprocess.run(build, capture_output=True, text=True)
    assert built.returncode == 0, built.stdout + built.stderr
    shutil.rmtree(clone)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    return str(wheel)


class Terminal:
    """A reader's shell: the folder, the environment and `$?` carry over from one command to the next."""

    def __init__(self, project, source):
        self.prefix, self.folder, self.code = project.prefix, project.path, 0
        self.saved = project.path.parent / "environment"
        self.env = {**clean_environment(project.home), **project.env, "SOURCE": source}
        # Nothing may come from the checkout's own install.
        ours = Path(sys.executable).parent
        path = [folder for folder in self.env["PATH"].split(os.pathsep) if Path(folder) != ours]
        python = project.path.parent / "python"
        python.mkdir()
        (python / "python3").symlink_to(Path(sys.executable).resolve())
        self.env["PATH"] = os.pathsep.join([str(python), *path])
        self.env |= {"PIP_QUIET": "1", "PIP_COMPILE": "0"}  # pip would compile far more than a command imports

    def save(self, file):
        (self.folder / file.name).parent.mkdir(parents=True, exist_ok=True)
        with (self.folder / file.name).open("a" if file.append else "w") as saved:
            saved.write(file.text)

    def enter(self, line):
        script = f'(exit {self.code}); {line}\ncode=$?; env -0 >"$0"; exit $code'
        prefix = [] if line.startswith("pip ") else self.prefix  # the cluster's network has no way out
        argv = [*prefix, "bash", "-c", script, self.saved]
        done = subprocess.run(
            argv, cwd=self.folder, env=self.env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        self.env = dict(entry.split("=", 1) for entry in self.saved.read_text().split("\0") if entry)
        self.folder, self.code = Path(self.env["PWD"]), done.returncode
        return done


def follow(page, terminal, namespace="default"):
    """A command must exit 0, unless the page shows its exit code."""
    items, wrong = list(pages.read((ROOT / "docs/tutorial" / page).read_text())), []
    for item, following in zip(items, [*items[1:], None], strict=True):
        if isinstance(item, pages.File):
            terminal.save(item)
            continue
        done = terminal.enter(item.line)
        output = done.stdout.replace(namespace, "default")
        print(f"$ {item.line}\n{output}", end="", flush=True)
        assert not done.returncode or getattr(following, "line", "") == "echo $?", done.stdout + done.stderr
        if item.shown is not None and not pages.matches(item.shown, output):
            wrong.append(f"$ {item.line}\nThe page shows:\n{item.shown}It printed:\n{output}{done.stderr}")
    assert not wrong, "\n".join(wrong)
    assert Path(shutil.which("deployer", path=terminal.env["PATH"])).is_relative_to(terminal.env["HOME"])


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("source", sources("wheel"), indirect=True)
def test_from_a_chart_to_a_first_rollback(helm, kube, project, source):
    # `init` looks in every namespace, so the chart may be installed only once at a time.
    with filelock.FileLock(kube.cluster.state / "tutorial.lock"):
        try:
            follow("helm.md", Terminal(project, source), kube.name)
            assert kube.names("deployments") == []
        finally:
            kube.kubectl("delete", "secrets", "--all")


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("source", sources("git"), indirect=True)
def test_from_a_jobspec_to_a_first_rollback(nomad, project, source):
    follow("nomad.md", Terminal(project, source))
    assert nomad.running("hello") == []
