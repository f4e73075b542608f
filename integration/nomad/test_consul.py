"""Consul's checks decide the health of a system job, which has no deployment to do that."""

import pytest

from integration.nomad.agent import Agent, free_ports
from integration.nomad.binary import nomad_version
from integration.nomad.consul import consul_agent, consul_token, service_checks
from integration.nomad.jobs import PORT, SERVE, deploy, jobspec, quick
from integration.rights.accounts import TEMPLATES
from testkit.waiting import eventually

WAIT = {"stable_for": "0s"}


@pytest.fixture(scope="module")
def cluster():
    """Nomad 1.7 and later want a newer Consul than conda-forge has."""
    with consul_agent() as consul, Agent(nomad_version("1.5.6"), consul=consul) as nomad:
        yield nomad


def system_job(name, version, script=SERVE, healthy_deadline="5m"):
    service = """
    service {
      port = "http"
      check {
        name     = "answers on ${NOMAD_GROUP_NAME}"
        type     = "http"
        path     = "/index.html"
        interval = "1s"
        timeout  = "5s"
      }
      check {
        name      = "optional on ${NOMAD_GROUP_NAME}"
        type      = "http"
        path      = "/missing"
        interval  = "1s"
        timeout   = "5s"
        on_update = "ignore"
      }
    }"""
    update = {"healthy_deadline": healthy_deadline}
    return jobspec(name, kind="system", update=update, version=version, script=script, group=PORT + service)


def test_a_system_job_that_runs_but_fails_its_check_is_rolled_back(project, cluster, job_id):
    project.env |= cluster.env
    assert deploy(project, system_job(job_id, "1"), wait=WAIT).expect(0, "deployed").step["verified"]

    broken = system_job(job_id, "2", SERVE.replace("index.html", "other.html"), "2s")
    policy = (TEMPLATES / "consul/checks.policy.hcl").read_text()
    token, *halves = (consul_token(cluster.consul, rules) for rules in (policy, *policy.split("\n\n")))
    eventually(lambda: service_checks(cluster.consul, token))
    assert [service_checks(cluster.consul, half) for half in halves] == [[], []]  # it takes both rules
    project.env |= {"CONSUL_HTTP_ADDR": cluster.consul, "CONSUL_HTTP_TOKEN": token}
    run = deploy(project, broken, wait={**WAIT, "blocked_for": "10s"}).expect(1, "rolled-back")
    assert "the check answers on app is not passing" in run.step["cause"]
    assert (cluster.serving(job_id), run.step["verified"]) == (["1"], True)

    (allocation,) = cluster.running(job_id)
    (cluster.folder / "data/alloc" / allocation["ID"] / "app/local/index.html").unlink()
    eventually(lambda: project.deployer("status", "plan.yaml").code == 4)


def test_a_consul_that_cannot_be_asked_leaves_the_step_unverified(project, cluster, job_id):
    project.env |= cluster.env | {"CONSUL_HTTP_ADDR": f"127.0.0.1:{free_ports(1)[0]}"}
    run = deploy(project, system_job(job_id, "1"), wait=WAIT).expect(0, "deployed")
    assert not run.step["verified"]
    assert "could not be read from Consul" in str(run.step["warnings"])


def test_a_gateway_is_refused_while_nomad_cannot_reach_consul(project, nomad, job_id):
    """This agent has no Consul."""
    ingress = 'ingress {\n listener {\n port = 8080\n protocol = "tcp"\n service {\n name = "web"\n}\n}\n}'
    service = f'service {{\n name = "in"\n port = "in"\n connect {{\n gateway {{\n{ingress}\n}}\n}}\n}}'
    network = 'network {\n mode = "bridge"\n port "in" {}\n}'
    spec = f'job "{job_id}" {{\n group "in" {{\n count = 0\n{network}\n{service}\n}}\n}}'
    result = deploy(project, spec).expect(3, "refused").result
    assert (result["reason"], result["retryable"]) == ("dependency-down", True)
    assert "its call to Consul failed" in result["cause"]
    assert (nomad.get(f"job/{job_id}"), nomad.locks()) == (None, [])
    deploy(project, quick(job_id)).expect(0, "deployed")
