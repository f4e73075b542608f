import secrets
from contextlib import ExitStack
from urllib.parse import quote

import pytest

from integration.nomad.agent import Agent
from integration.nomad.binary import NEWEST, nomad_version


@pytest.fixture(scope="session")
def nomad_agents():
    """Gives the agent of a version, started on first use and shared by this worker's tests."""
    agents = {}
    with ExitStack() as stack:

        def agent(version=NEWEST, acl=False):
            if (version, acl) not in agents:
                agents[version, acl] = stack.enter_context(Agent(nomad_version(version), acl))
            return agents[version, acl]

        yield agent


@pytest.fixture
def use_nomad(nomad_agents, project):
    """Points the project at an agent, and afterwards purges the test's jobs and Variables and lifts its fences."""
    used = []

    def use(version=NEWEST, acl=False):
        used.append(nomad_agents(version, acl))
        project.env.update(used[-1].env)
        return used[-1]

    yield use
    for agent in used:
        for job in agent.get("jobs", namespace="*"):
            agent.call("DELETE", f"job/{quote(job['ID'], safe='')}", purge="true", namespace=job["Namespace"])
        for variable in agent.get("vars", namespace="*") or []:
            agent.call("DELETE", f"var/{variable['Path']}", namespace=variable["Namespace"])
        for node in agent.get("nodes"):
            if node["SchedulingEligibility"] != "eligible":
                agent.call("POST", f"node/{node['ID']}/eligibility", {"Eligibility": "eligible"})


@pytest.fixture
def nomad(use_nomad):
    return use_nomad()


@pytest.fixture
def job_id():
    return f"web-{secrets.token_hex(3)}"
