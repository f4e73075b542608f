"""A cluster of two clients, one of which is drained, lost or fenced."""

import pytest

from integration.nomad.agent import Agent, SecondClient
from integration.nomad.binary import NEWEST, nomad_version
from integration.nomad.jobs import deploy, quick, task
from testkit.waiting import eventually

ON_BOTH = 'spread {\n attribute = "${node.unique.name}"\n weight = 100\n}'
ON_THE_SECOND = 'affinity {\n attribute = "${node.unique.name}"\n value = "second"\n weight = 100\n}'
MIGRATE = 'migrate {\n min_healthy_time = "100ms"\n}'


@pytest.fixture
def cluster(project):
    with Agent(nomad_version(NEWEST), heartbeat_grace="15s") as nomad, SecondClient(nomad) as second:
        project.env |= nomad.env
        yield nomad, second


def nodes_of(nomad, job_id):
    return sorted(allocation["NodeName"] == "second" for allocation in nomad.running(job_id))


@pytest.mark.parametrize("event", ["drained", "lost"])
def test_a_node_that_goes_during_a_rollout_fails_neither_a_service_nor_a_system_job(project, cluster, event):
    """The new version's prestart task holds the rollout until the node has gone."""
    nomad, second = cluster
    held = f"until [ -e {project.path}/go ]; do sleep 0.2; done"
    prestart = task("hold", held, extra='lifecycle {\n hook = "prestart"\n}')
    project.plan(*({"name": name, "needs": [], "nomad": {"job": f"{name}.hcl"}} for name in ("web", "agent")))

    def release(version, extra=""):
        project.write("web.hcl", quick("web", version=version, count=2, group=f"{ON_BOTH}\n{MIGRATE}\n{extra}"))
        project.write("agent.hcl", quick("agent", kind="system", version=version, group=extra))
        return project.start("run", "plan.yaml")

    def new_on_the_second(job_id):
        return [a for a in nomad.running(job_id) if (a["JobVersion"], a["NodeName"]) == (1, "second")]

    release("1").finish().expect(0, "deployed")
    running = release("2", prestart)
    eventually(lambda: new_on_the_second("web") and new_on_the_second("agent"))
    if event == "drained":
        nomad.call("POST", f"node/{second.id}/drain", {"DrainSpec": {"Deadline": -1}})
    else:
        second.crash()
    eventually(lambda: not new_on_the_second("web") and not new_on_the_second("agent"), 120)
    project.write("go", "")
    running.finish().expect(0, "deployed")
    assert (nomad.serving("web"), nomad.serving("agent")) == (["2", "2"], ["2"])
    assert nodes_of(nomad, "web") == [False, False]


def test_a_fence_moves_a_sick_allocation_to_the_other_node_and_is_lifted(project, cluster, job_id):
    nomad, second = cluster
    restart = 'restart {\n attempts = 5\n delay = "10m"\n interval = "1h"\n}'
    deploy(project, quick(job_id, count=2, group=ON_THE_SECOND, restart=restart)).expect(0)
    sick = next(a for a in nomad.running(job_id) if a["NodeName"] == "second")
    (well,) = {a["ID"] for a in nomad.running(job_id)} - {sick["ID"]}
    nomad.kill_task(sick["ID"])
    eventually(lambda: len(nomad.running(job_id)) == 1)
    project.deployer("recover", "plan.yaml", "--allow", "fence-node").expect(0, "recovered")
    (new,) = [a for a in nomad.running(job_id) if a["ID"] != well]
    assert new["NodeName"] != "second"
    assert nomad.get(f"node/{second.id}")["SchedulingEligibility"] == "eligible"
