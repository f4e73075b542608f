"""A secret that was deployed stays hidden, whatever the plan says later."""

import hashlib

import pytest

from integration.nomad.jobs import jobspec

PW, NEXT = "Zq7-hunter-Kw9", "Jv4-rotated-Xm2"
SECRETS = {"pw": {"env": "PW"}}
EXTRA = """
      meta {
        url    = var.url
        loud   = upper(var.url)
        hash   = sha256(var.url)
        colour = var.colour
      }
      template {
        destination = "local/app.ini"
        data        = "a=1\\nurl=${strrev(var.url)}\\n"
      }
"""


def plan(project, job_id, url, colour="red", version="1", **keys):
    variables = 'variable "url" {}\nvariable "colour" {}\n'
    project.write("job.hcl", variables + jobspec(job_id, count=1, version=version, extra=EXTRA))
    given = {"var_files": url} if url.endswith(".hcl") else {"variables": {"url": url}}
    nomad = {"job": "job.hcl", **given, "variables": {"colour": colour, **given.get("variables", {})}}
    project.plan({"nomad": nomad, "wait": {"stable_for": "0s"}}, **keys)


def forms(password):
    url = f"postgres://app:{password}@db"
    return password, password[::-1], hashlib.sha256(url.encode()).hexdigest()


def record(nomad):
    return [nomad.get(f"var/{variable['Path']}") for variable in nomad.get("vars")]


@pytest.mark.parametrize("first", ["deployer", "released"])
def test_a_secret_that_the_plan_drops_or_replaces(project, nomad, job_id, traces, first):
    plan(project, job_id, "postgres://app:{{ pw }}@db", secrets=SECRETS)
    getattr(project, first)("run", "plan.yaml", env={"PW": PW}).expect(0)
    project.new_machine()
    plan(project, job_id, "postgres://app:{{ pw }}@db", "blue", secrets=SECRETS)
    shown = project.deployer("diff", "plan.yaml", "--output", "markdown", env={"PW": "placeholder"}, json=False)
    assert "Meta[url]" in shown.expect(0).text
    assert ('"red" -> "blue"' if first == "deployer" else '*** -> "blue"') in shown.text
    plan(project, job_id, "postgres://db")
    assert 'Meta[url]: *** -> "postgres://db"' in "\n".join(project.deployer("diff", "plan.yaml").step["diff"])
    project.run().expect(0)
    plan(project, job_id, "postgres://db", version="2")
    assert '"1" -> "2"' in "\n".join(project.deployer("diff", "plan.yaml").step["diff"])
    assert "Meta[url]" in project.deployer("rollback", "plan.yaml", "--dry-run", "--allow", "retired-secret").text
    project.deployer("status", "plan.yaml").expect(0)
    project.deployer("history", "plan.yaml").expect(0)
    traces.assert_none(*forms(PW), also=record(nomad))


def test_an_encrypted_var_file(project, nomad, job_id, sops, traces):
    plan(project, job_id, "secret.hcl")
    for password in (PW, NEXT):
        sops.write("secret.hcl", f'url = "postgres://app:{password}@db"\n')
        project.run().expect(0)
        assert nomad.get(f"job/{job_id}")["TaskGroups"][0]["Tasks"][0]["Meta"]["hash"] == forms(password)[2]
    project.deployer("render", "plan.yaml").expect(0)
    project.run(env=sops.no_key).expect(2)
    for command in ("status", "history"):
        project.deployer(command, "plan.yaml", env=sops.no_key).expect(0)
    project.deployer("rollback", "plan.yaml", "--allow", "retired-secret", env=sops.no_key).expect(0)
    assert nomad.get(f"job/{job_id}")["TaskGroups"][0]["Tasks"][0]["Meta"]["hash"] == forms(PW)[2]
    traces.assert_none(*forms(PW), *forms(NEXT), also=record(nomad))
