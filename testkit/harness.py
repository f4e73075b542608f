"""Running the real `deployer` command as a user would, and reading what it said."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from testkit.forked import Forked
from testkit.tools import CACHE, installing
from testkit.waiting import eventually

ROOT = Path(__file__).resolve().parent.parent
FORMAT_1_COMMIT = "62ef87d"
# Settings that would point a test at the machine's own systems, or change the output's form.
FOREIGN = (
    "NOMAD_",
    "KUBE",
    "HELM_",
    "BOSH_",
    "CLOUDIFY_",
    "CFY_",
    "STEAM",
    "DEPLOYER_",
    "PYTHONPATH",
    "XDG_",
    "GIT",
    "CI_",
    "PYTHONDONTWRITEBYTECODE",  # or every run would compile the package again
)


def clean_environment(home):
    kept = {k: v for k, v in os.environ.items() if not k.startswith(FOREIGN) and not k.lower().endswith("_proxy")}
    return {**kept, "HOME": str(home), "PATH": f"{Path(sys.executable).parent}{os.pathsep}{kept['PATH']}"}


def unavailable(what, why):
    """A server that cannot start is a skip, but in CI a failure."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"{what} is required in CI: {why}", pytrace=False)
    pytest.skip(f"{what}: {why}")


def released_source():
    """The package as it was in the release that stored format 1, taken from this clone's history."""
    folder = CACHE / f"deployer-{FORMAT_1_COMMIT}"
    with installing("released"):
        if not folder.exists():
            archive = subprocess.run(["git", "-C", ROOT, "archive", FORMAT_1_COMMIT, "deployer"], capture_output=True)
            if archive.returncode:
                pytest.skip(f"this clone's history lacks commit {FORMAT_1_COMMIT}")
            scratch = Path(tempfile.mkdtemp(dir=CACHE))
            subprocess.run(["tar", "-x", "-C", scratch], input=archive.stdout, check=True)
            scratch.rename(folder)
    return folder


@dataclass
class Run:
    code: int
    stdout: str
    stderr: str

    @property
    def text(self):
        return self.stdout + self.stderr

    @property
    def events(self):
        return [json.loads(line) for line in self.stdout.splitlines()]

    @property
    def result(self):
        return self.events[-1]

    @property
    def step(self):
        (step,) = self.result["steps"]
        return step

    @property
    def steps(self):
        return {step["name"]: step for step in self.result["steps"]}

    def expect(self, code, outcome=None):
        assert self.code == code, self._story()
        assert outcome is None or self.result["outcome"] == outcome, self._story()
        assert "Traceback" not in self.stderr, self.stderr
        return self

    def _story(self):
        if not self.stdout.startswith("{"):
            return self.text
        said = [f"{e['time'][11:]} [{e['step']}] {e['message']}" for e in self.events if "message" in e]
        return "\n".join([*said[-80:], json.dumps(self.result, indent=1), self.stderr])


class Started:
    """A run in the background."""

    def __init__(self, args, cwd, env, log, prefix, prepare, forks):
        self._out, self._err = log.with_suffix(".out"), log.with_suffix(".err")
        # Only a Python of its own can import other code, or run under more than another network.
        forks = (
            forks and "PYTHONPATH" not in env and all(word == "nsenter" or word.startswith("--net=") for word in prefix)
        )
        with self._out.open("w") as out, self._err.open("w") as err:
            if forks:
                self.process = Forked(self._out, self._err, args, cwd, env, prefix, prepare)
            else:
                argv = [*prefix, sys.executable, "-P", "-m", "deployer", *args]
                self.process = subprocess.Popen(
                    argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=err
                )

    def output(self):
        return self._out.read_text() + self._err.read_text()

    def await_output(self, text, seconds=90):
        eventually(lambda: text in self.output() or self.process.poll() is not None, seconds, 0.05)
        assert text in self.output(), self.output()
        return self

    def finish(self, seconds=300):
        try:
            self.process.wait(seconds)
        finally:
            self.process.kill()
        return Run(self.process.returncode, self._out.read_text(), self._err.read_text())


@dataclass
class Project:
    """A folder with a plan, on a machine with a home and a state directory of its own."""

    path: Path
    env: dict = field(default_factory=dict)
    prefix: list = field(default_factory=list)  # to enter a network namespace
    forks: bool = True  # False: each run is a new Python, with an argument list of its own
    machine: int = 0
    started: list = field(default_factory=list)

    def write(self, name, text):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text) if isinstance(text, str) else json.dumps(text))
        return file

    def plan(self, *steps, name="shop", file="plan.yaml", **keys):
        return self.write(file, {"name": name, **keys, "steps": list(steps)})

    def new_machine(self):
        """Later runs have an empty home and state directory."""
        self.machine += 1

    @property
    def home(self):
        home = self.path.parent / f"{self.path.name}-home{self.machine}"
        home.mkdir(exist_ok=True)
        return home

    def start(self, *args, env=None, json=True, prepare=None):
        """`prepare` is called in the new process, before the command."""
        words = [*map(str, args), *(["--output", "json"] if json else [])]
        own = {**clean_environment(self.home), "DEPLOYER_STATE_DIR": str(self.home / "state")}
        log = self.path.parent / f"{self.path.name}-run{len(self.started)}"
        self.started.append(
            Started(words, self.path, {**own, **self.env, **(env or {})}, log, self.prefix, prepare, self.forks)
        )
        return self.started[-1]

    def deployer(self, *args, env=None, json=True):
        return self.start(*args, env=env, json=json).finish()

    def released(self, *args, env=None, json=True):
        """Like `deployer`, with the code of the first release."""
        return self.deployer(*args, env={**(env or {}), "PYTHONPATH": str(released_source())}, json=json)

    def run(self, *args, env=None, **variables):
        given = [word for name, value in variables.items() for word in ("--var", f"{name}={value}")]
        return self.deployer("run", "plan.yaml", *args, *given, env=env)
