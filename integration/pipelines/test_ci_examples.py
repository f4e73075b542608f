"""The action and the CI examples: linted, and their commands run. No hosted runner takes part."""

import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import distributions

import pytest
import yaml
from packaging.utils import canonicalize_name

from testkit.harness import ROOT, clean_environment
from testkit.source import committed, pins, working_tree
from testkit.tools import conda_bin

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
# A runner with no deployer on its PATH. Compiling every dependency would double the time of an install.
UNINSTALLED = {"PATH": os.defpath, "PIP_COMPILE": "false"}


@pytest.fixture
def job(project):
    """Runs a script as a CI job would, beside a plan that writes its `tag` to a file."""
    step = {"command": {"run": ["sh", "-c", 'printf %s "$TAG" > deployed'], "env": {"TAG": "{{ tag }}"}}}
    project.plan(step, vars={"tag": None})

    def run(script, **env):
        env = {**clean_environment(project.home), **env}
        argv = ["bash", "-eo", "pipefail", "-c", script]
        done = subprocess.run(argv, cwd=project.path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def test_actionlint_accepts_the_action_and_the_workflow(tmp_path):
    tools, workflows = conda_bin("actionlint", "actionlint", "shellcheck"), tmp_path / ".github/workflows"
    workflows.mkdir(parents=True)
    (tmp_path / ".git").mkdir()
    shutil.copy(ROOT / "action.yml", tmp_path)
    example = (ROOT / "templates/ci/github.yml").read_text()
    (workflows / "example.yml").write_text(example.replace("OWNER/deployer@main", "./"))
    # actionlint reads an action's inputs and outputs, but its steps only as those of a workflow.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    outputs = {name: output["value"] for name, output in ACTION["outputs"].items()}
    steps = {"runs-on": "ubuntu-latest", "outputs": outputs, "steps": ACTION["runs"]["steps"]}
    as_workflow = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"action": steps}}
    (workflows / "action.yml").write_text(yaml.safe_dump(as_workflow))

    subprocess.run([tools / "shellcheck", "install.sh", "requirements/refresh.sh"], cwd=ROOT, check=True)

    def lint():
        argv = [tools / "actionlint", "-shellcheck", tools / "shellcheck"]
        return subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)

    assert (done := lint()).returncode == 0, done.stdout + done.stderr
    (workflows / "example.yml").write_text(example.replace("OWNER/deployer@main", "./").replace("vars: ", "varz: "))
    assert 'input "varz" is not defined' in lint().stdout


def files_in(folder):
    return {file: file.stat().st_mtime_ns for file in folder.rglob("*")}


def test_the_action_installs_its_own_version_once_and_passes_its_inputs_as_text(project, job, tmp_path):
    action, temp = working_tree(tmp_path / "the action"), tmp_path / "runner temp"
    with (action / "deployer/__init__.py").open("a") as package:
        package.write("\nimport sys\nprint('this very copy', file=sys.stderr)\n")
    shipped = files_in(action)
    # What a Python project's own workflow may have set.
    project.write("lib/click.py", "raise SystemExit('the click of the workflow')")
    project.write("deployer.py", "raise SystemExit('a file of the workflow')")
    theirs = {"PYTHONPATH": str(project.path / "lib"), "PIP_TARGET": str(project.path / "lib"), **UNINSTALLED}
    runner = {"RUNNER_TEMP": str(temp), "GITHUB_ACTIONS": "true", "GITHUB_ACTION_PATH": str(action)}

    def use(**given):
        """The steps after setup-python, as a runner would run them."""
        known = {f"inputs.{name}": given.get(name, spec["default"]) for name, spec in ACTION["inputs"].items()}
        known["steps.python.outputs.python-path"] = sys.executable
        for step in ACTION["runs"]["steps"][1:]:
            assert "${{" not in step["run"]
            (output := tmp_path / "outputs").write_text("")
            env = {name: known[expression.strip("${ }")] for name, expression in step["env"].items()}
            said = job(step["run"], **runner, **theirs, **env, GITHUB_OUTPUT=str(output))
            outputs = dict(line.split("=", 1) for line in output.read_text().splitlines())
            known |= {f"steps.{step['id']}.outputs.{name}": value for name, value in outputs.items()}
        assert "this very copy" in said
        return {name: known[output["value"].strip("${ }")] for name, output in ACTION["outputs"].items()}

    tag = "a b $(touch ran) * \\n 'q'"
    outputs = use(vars=f"\n  tag={tag}\n", args="--lock-wait\n1m", report="my report", junit="junit.xml")
    assert (outputs["outcome"], outputs["changed"]) == ("deployed", "true")
    assert (project.path / "deployed").read_text() == tag and not (project.path / "ran").exists()
    assert (project.path / "my report/report.html").exists()
    assert files_in(action) == shipped and [file.name for file in (project.path / "lib").iterdir()] == ["click.py"]
    (site,) = temp.glob("*/lib/*/site-packages")
    installed = {canonicalize_name(found.name): found.version for found in distributions(path=[str(site)])}
    assert installed.keys() - pins("run.txt").keys() == {"deployer-plans", "pip"}
    assert all(installed.get(name) == version for name, version in pins("run.txt").items())

    (action / "install.sh").unlink()
    assert use(command="diff", vars="tag=2")["outcome"] == "would-change"


def test_a_dependency_that_does_not_match_its_hash_is_not_installed(tmp_path):
    source = working_tree(tmp_path / "source")
    (source / "requirements/run.txt").write_text(f"vdf=={pins('run.txt')['vdf']} --hash=sha256:{'0' * 64}\n")
    env = {**os.environ, "PYTHON": sys.executable}
    done = subprocess.run([source / "install.sh", tmp_path / "venv"], env=env, capture_output=True, text=True)
    assert done.returncode and "DO NOT MATCH THE HASHES" in done.stderr
    assert not (tmp_path / "venv/bin/deployer").exists()


def test_the_gitlab_jobs_install_deployer_and_make_the_artifacts_that_they_name(project, job, tmp_path):
    pipeline = yaml.safe_load((ROOT / "templates/ci/gitlab-ci.yml").read_text())
    repository = committed(working_tree(tmp_path / "deployer"), tag="v1")
    variables = {"DEPLOYER_REPO": repository.as_uri(), "DEPLOYER_TAG": "v1", "CI_COMMIT_SHA": "c0ffee"}
    jobs = [pipeline[name] for name in pipeline["stages"]]
    script = [*pipeline["default"]["before_script"], *(line for one in jobs for line in one["script"])]
    job("\n".join(script), GITLAB_CI="true", TMPDIR=str(tmp_path), PYTHON=sys.executable, **UNINSTALLED, **variables)
    for artifacts in (one["artifacts"] for one in jobs):
        assert all((project.path / p).exists() for p in [*artifacts["paths"], *artifacts.get("reports", {}).values()])
    assert (project.path / "deployed").read_text() == "c0ffee"
    assert "```diff\n+ run" in (project.path / "diff.md").read_text()


def test_the_jenkins_stages_preview_and_deploy(project, job):
    preview, deploy = re.findall(r"sh '(.*)'", (ROOT / "templates/ci/Jenkinsfile").read_text())
    job(preview, GIT_COMMIT="c0ffee")
    assert (project.path / "junit.xml").exists() and not (project.path / "deployed").exists()
    job(deploy, GIT_COMMIT="c0ffee")
    assert (project.path / "deployed").read_text() == "c0ffee"
