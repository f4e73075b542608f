"""The action and the CI examples: linted, and their commands run. No hosted runner takes part."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from testkit.harness import ROOT, clean_environment
from testkit.tools import conda_bin

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


@pytest.fixture
def job(project):
    """Runs a script as a CI job would, beside a plan that writes its `tag` to a file."""
    step = {"command": {"run": ["sh", "-c", 'printf %s "$TAG" > deployed'], "env": {"TAG": "{{ tag }}"}}}
    project.plan(step, vars={"tag": None})

    def run(script, **env):
        env = {**clean_environment(project.home), **env}
        subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=project.path, env=env, check=True)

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

    def lint():
        argv = [tools / "actionlint", "-shellcheck", tools / "shellcheck"]
        return subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)

    assert (done := lint()).returncode == 0, done.stdout + done.stderr
    (workflows / "example.yml").write_text(example.replace("OWNER/deployer@main", "./").replace("vars: ", "varz: "))
    assert 'input "varz" is not defined' in lint().stdout


def test_the_action_passes_its_inputs_as_text_and_sets_every_output(project, job, tmp_path):
    (tmp_path / "deployer/bin").mkdir(parents=True)
    (tmp_path / "deployer/bin/deployer").symlink_to(Path(sys.executable).with_name("deployer"))
    tag = "a b $(touch ran) * \\n 'q'"
    given = {"vars": f"\n  tag={tag}\n", "args": "--lock-wait\n1m", "report": "my report", "junit": "junit.xml"}
    inputs = {f"${{{{ inputs.{name} }}}}": given.get(name, spec["default"]) for name, spec in ACTION["inputs"].items()}
    step = ACTION["runs"]["steps"][-1]
    runner = {"RUNNER_TEMP": str(tmp_path), "GITHUB_ACTIONS": "true", "GITHUB_OUTPUT": str(tmp_path / "outputs")}
    job(step["run"], **runner, **{name: inputs[expression] for name, expression in step["env"].items()})
    assert (project.path / "deployed").read_text() == tag
    assert (project.path / "my report/report.html").exists()
    outputs = dict(line.split("=", 1) for line in (tmp_path / "outputs").read_text().splitlines())
    assert outputs.keys() == ACTION["outputs"].keys()
    assert (outputs["outcome"], outputs["changed"]) == ("deployed", "true")


def test_the_gitlab_jobs_make_the_artifacts_that_they_name(project, job):
    pipeline = yaml.safe_load((ROOT / "templates/ci/gitlab-ci.yml").read_text())
    for name in pipeline["stages"]:
        job("\n".join(pipeline[name]["script"]), GITLAB_CI="true", CI_COMMIT_SHA="c0ffee")
        artifacts = pipeline[name]["artifacts"]
        assert all((project.path / p).exists() for p in [*artifacts["paths"], *artifacts.get("reports", {}).values()])
    assert (project.path / "deployed").read_text() == "c0ffee"
    assert "```diff\n+ run" in (project.path / "diff.md").read_text()


def test_the_jenkins_stages_preview_and_deploy(project, job):
    preview, deploy = re.findall(r"sh '(.*)'", (ROOT / "templates/ci/Jenkinsfile").read_text())
    job(preview, GIT_COMMIT="c0ffee")
    assert (project.path / "junit.xml").exists() and not (project.path / "deployed").exists()
    job(deploy, GIT_COMMIT="c0ffee")
    assert (project.path / "deployed").read_text() == "c0ffee"
