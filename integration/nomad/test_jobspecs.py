"""Jobspecs that work with the CLI work unchanged, and mean the same."""

import json
import os
import re
import subprocess

import pytest

from integration.nomad.jobs import jobspec
from testkit.harness import ROOT

SPEC = """
variable "text" { type = string }
variable "from_env" {
  default = "default"
}
variable "from_file" {
  type    = list(string)
  default = []
}
variable "from_json" { default = { a = "default" } }
variable "number" {
  default = 1
  validation {
    condition     = var.number < 10
    error_message = "The number is too large."
  }
}
variables {
  short = "default"
}
job "JOB" {
  datacenters = ["dc1"]
  type        = "batch"
  parameterized {}
  meta {
    text      = var.text
    from_env  = var.from_env
    from_file = join(",", [for item in var.from_file : upper(item)])
    from_json = var.from_json.a
    number    = var.number == 2 ? "two" : "other"
    short     = "${var.short}"
    EXTRA
  }
  group "app" {
    task "app" {
      driver = "raw_exec"
      config {
        command = "/bin/true"
      }
    }
  }
}
"""
AWKWARD = 'a "quote" ${not.a.reference} $${x} %{ if x } \\n é\nsecond line'


@pytest.mark.parametrize("version", ["1.3.14", "1.11.3"])
@pytest.mark.parametrize("extra", ["", 'file = file("./motd")'], ids=["server", "binary"])
def test_variables_mean_what_they_mean_to_the_cli(project, use_nomad, job_id, version, extra):
    nomad = use_nomad(version)
    project.write("jobs/job.hcl", SPEC.replace("JOB", job_id).replace("EXTRA", extra))
    project.write("jobs/motd", "hello")
    project.write("a.hcl", 'from_file = [\n  "a", # first\n  "b",\n]\nshort = <<EOT\nlong\nEOT\nnumber = 3\n')
    project.write("b.json", {"from_json": {"a": "json"}})
    variables = {"text": "{{ text }}", "number": "2"}
    project.plan(
        {"nomad": {"job": "jobs/job.hcl", "var_files": ["a.hcl", "b.json"], "variables": variables}},
        vars={"text": None},
    )
    env = {"NOMAD_VAR_from_env": "env", "NOMAD_VAR_text": "loses", "NOMAD_VAR_unknown": "ignored"}
    project.run(text=AWKWARD, env=env).expect(0, "deployed")

    flags = ["-var-file=../a.hcl", "-var-file=../b.json", f"-var=text={AWKWARD}", "-var=number=2"]
    argv = [nomad.binary, "job", "run", "-output", *flags, "job.hcl"]
    printed = subprocess.check_output(argv, cwd=project.path / "jobs", env={**env, **nomad.env})
    meta = nomad.get(f"job/{job_id}")["Meta"]
    assert meta == json.loads(printed)["Job"]["Meta"]
    assert (meta["text"], meta["number"], meta["from_file"]) == (AWKWARD, "two", "A,B")
    project.deployer("status", "plan.yaml").expect(0, "healthy")


def test_a_json_job(project, nomad, job_id):
    project.write(
        "job.json", {"Job": nomad.call("POST", "jobs/parse", {"JobHCL": jobspec(job_id), "Canonicalize": True})}
    )
    project.plan({"nomad": {"job": "job.json"}})
    project.run().expect(0, "deployed")
    assert nomad.serving(job_id) == ["1", "1"]


def test_mistakes_that_only_nomad_can_find_are_invalid_and_touch_nothing(project, nomad, job_id):
    project.plan({"nomad": {"job": "job.hcl"}})
    project.write("job.hcl", jobspec(job_id, top='priorty = "5"'))
    (problem,) = project.run().expect(2, "invalid").result["problems"]
    assert (problem["file"], problem["line"]) == ("job.hcl", 5)
    assert "priority" in problem["message"]

    project.write("job.hcl", jobspec(job_id, count=-1))
    assert "negative" in project.run().expect(2, "invalid").result["cause"]

    project.write("job.hcl", jobspec(job_id, top='meta {\n a = file("plan.yaml")\n}'))
    assert project.run(env={"PATH": os.defpath}).expect(3).result["reason"] == "needs-nomad-binary"
    assert nomad.get(f"job/{job_id}") is None
    assert not [v for v in nomad.get("vars") if job_id in v["Path"]]


def test_the_readmes_first_plan(project, nomad, job_id):
    project.write("web.nomad.hcl", jobspec(job_id, count=1))
    lines = re.findall(r"^deployer ([^#\n]+)", (ROOT / "README.md").read_text(), re.MULTILINE)
    for line in lines:
        project.deployer(*line.split(), json=False).expect(0)
    assert ([line.split()[0] for line in lines], nomad.serving(job_id)) == (["init", "diff", "run"], ["1"])
