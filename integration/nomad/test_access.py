"""Namespaces, ACLs and mutual TLS."""

import trustme

from integration.nomad.agent import Agent, free_ports
from integration.nomad.binary import NEWEST, nomad_version
from integration.nomad.jobs import CRASH, jobspec
from integration.rights.accounts import nomad_token


def test_the_shipped_policy_is_enough_and_the_jobspecs_namespace_is_used_for_every_call(project, use_nomad, job_id):
    nomad = use_nomad(acl=True)
    nomad.call("POST", "namespace/apps", {"Name": "apps"})
    nomad.deploy_by_hand(job_id, jobspec(job_id, version="bystander", count=1))
    token = nomad_token(nomad, "deploy", namespace="apps")
    project.env.update(NOMAD_TOKEN=token, NOMAD_NAMESPACE="default")
    project.plan({"nomad": {"job": "job.hcl"}, "checks": [{"command": ["true"]}]})
    said = ""
    for version, script, code in (("1", "exec sleep 3600", 0), ("2", "exec sleep 3600", 0), ("3", CRASH, 1)):
        spec = jobspec(job_id, top='namespace = "apps"', update={"canary": 1}, version=version, script=script, count=1)
        project.write("job.hcl", spec)
        run = project.run().expect(code)
        assert not run.step["warnings"]
        said += run.text
    assert "no DATABASE_URL" in said
    assert token not in said
    assert nomad.serving(job_id, namespace="apps") == ["2"]

    for command in ("status", "history"):
        assert not project.deployer(command, "plan.yaml").expect(0).step["warnings"]

    assert project.deployer("destroy", "plan.yaml").expect(3).result["reason"] == "needs-consent"
    project.deployer("destroy", "plan.yaml", "--yes").expect(0, "destroyed")
    assert nomad.get(f"job/{job_id}", namespace="apps") is None
    assert not [v for v in nomad.get("vars", namespace="apps") if job_id in v["Path"]]
    assert nomad.serving(job_id) == ["bystander"]


def test_a_token_that_cannot_write_the_record_is_refused_unless_state_is_local(project, use_nomad, job_id):
    nomad = use_nomad(acl=True)
    project.env["NOMAD_TOKEN"] = nomad_token(nomad, "deploy", without=["write"])
    project.write("job.hcl", jobspec(job_id, count=1))
    project.plan({"nomad": {"job": "job.hcl"}})
    assert "deployer/*" in project.run().expect(3, "refused").result["cause"]
    assert nomad.get(f"job/{job_id}") is None
    project.plan({"nomad": {"job": "job.hcl"}}, state="local")
    project.run().expect(0, "deployed")


def test_mutual_tls(project, job_id):
    authority, files = trustme.CA(), project.path
    (files / "authorities").mkdir()
    authority.cert_pem.write_to_path(files / "authorities/ca.pem")
    for name, hosts in (
        ("server", ["server.global.nomad", "client.global.nomad", "127.0.0.1"]),
        ("cli", ["cli.global.nomad"]),
    ):
        issued = authority.issue_cert(*hosts)
        issued.cert_chain_pems[0].write_to_path(files / f"{name}.pem")
        issued.private_key_pem.write_to_path(files / f"{name}.key")
    config = f"""
        tls {{
          http                = true
          rpc                 = true
          verify_https_client = true
          ca_file             = "{files}/authorities/ca.pem"
          cert_file           = "{files}/server.pem"
          key_file            = "{files}/server.key"
        }}"""
    identity = {"NOMAD_CLIENT_CERT": f"{files}/cli.pem", "NOMAD_CLIENT_KEY": f"{files}/cli.key"}
    trust = {"NOMAD_CACERT": f"{files}/authorities/ca.pem"}
    with Agent(nomad_version(NEWEST), config=config, tls_env=identity | trust) as nomad:
        project.write("job.hcl", jobspec(job_id, count=1))
        project.plan({"nomad": {"job": "job.hcl"}})
        project.env = {"NOMAD_ADDR": nomad.address}
        assert project.run(env=identity).expect(3).result["reason"] == "tls"
        project.run(env=trust).expect(3)
        assert (
            project.run(env=identity | trust | {"NOMAD_TLS_SERVER_NAME": "other"}).expect(3).result["reason"] == "tls"
        )
        by_folder = {"NOMAD_CAPATH": f"{files}/authorities", "NOMAD_TLS_SERVER_NAME": "server.global.nomad"}
        project.run(env=identity | by_folder).expect(0, "deployed")
        assert project.run(env=identity | {"NOMAD_SKIP_VERIFY": "true"}).expect(0, "unchanged").step["warnings"]


def test_an_unreachable_server_is_a_retryable_refusal(project, job_id):
    project.write("job.hcl", jobspec(job_id))
    project.plan({"nomad": {"job": "job.hcl", "address": f"http://127.0.0.1:{free_ports(1)[0]}"}})
    result = project.run().expect(3, "refused").result
    assert (result["reason"], result["retryable"]) == ("unreachable", True)
