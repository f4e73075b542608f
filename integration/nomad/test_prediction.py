"""What is sure to fail is refused untouched, what may arrive is waited for, and in doubt a run goes on."""

import pytest

from integration.nomad.binary import NEWEST
from integration.nomad.jobs import NO_LOGS, NO_NODE, deploy, other_group, quick, task
from integration.rights.accounts import nomad_token

HUGE = {"memory": 900_000}
AT_ONCE = {"blocked_for": "0s"}
PATIENT = {"blocked_for": "5m"}
VOLUME = 'volume "data" {\n type = "host"\n source = "pictures"\n}'
SURE = {
    "size": (lambda name: quick(name, **HUGE), "needs 900,000 MB of memory, and the largest node has 64,000 MB"),
    "batch-size": (lambda name: quick(name, kind="batch", **HUGE), "needs 900,000 MB"),
    "constraint": (lambda name: quick(name, top=NO_NODE), "plan9` rules out 1 node"),
    "system": (lambda name: quick(name, kind="system", top=NO_NODE), "plan9` rules out 1 node"),
    "driver": (lambda name: quick(name).replace("raw_exec", "java"), "needs the driver java"),
    "datacenter": (lambda name: quick(name).replace("dc1", "mars"), "datacenter mars, and the nodes are in dc1"),
    "system-datacenter": (lambda name: quick(name, kind="system").replace("dc1", "mars"), "datacenter mars"),
    "volume": (lambda name: quick(name, group=VOLUME), "needs the host volume pictures"),
}


def reading(text):
    return f'{NO_LOGS}\ntemplate {{\n destination = "secrets/env"\n data = <<EOT\n{text}\nEOT\n}}'


def variable_of(job_id):
    return reading(f'{{{{ with nomadVar "nomad/jobs/{job_id}" }}}}{{{{ .key }}}}{{{{ end }}}}')


def previews(project, *specs, before=()):
    """Whether `diff`, which predicts as a run does, finds nothing against any of them."""
    for spec in specs:
        project.write("job.hcl", spec)
        project.plan(*before, {"name": "web", "nomad": {"job": "job.hcl"}})
        run = project.deployer("diff", "plan.yaml")
        assert run.result["exit_code"] != 3 and "would wait" not in run.text, run.text
        assert run.result["steps"][-1]["diff"]


@pytest.mark.parametrize(
    ("case", "version"), [*((case, NEWEST) for case in SURE), ("size", "1.6.3"), ("constraint", "1.6.3")]
)
def test_what_is_sure_to_fail_is_refused_at_once(project, use_nomad, job_id, case, version):
    nomad, (spec, cause) = use_nomad(version), SURE[case]
    result = deploy(project, spec(job_id), wait={"blocked_for": "1h"}).expect(3, "refused").result
    assert (result["reason"], result["retryable"]) == ("would-fail", False)
    assert cause in result["cause"]
    assert (nomad.get(f"job/{job_id}"), nomad.get("vars")) == (None, [])


def test_a_job_that_places_nothing_now_is_no_alarm(project, nomad, job_id):
    periodic = quick(job_id, kind="batch", top='periodic {\n cron = "0 0 1 1 *"\n}', **HUGE)
    parameterized = quick(job_id, kind="batch", top="parameterized {}", extra=variable_of(job_id), **HUGE)
    previews(project, periodic, parameterized, quick(job_id, count=0, extra=variable_of(job_id), **HUGE))


def test_a_gateway_needs_no_task_of_its_own(project, nomad, job_id):
    service = 'service {\n name = "in"\n port = "wan"\n connect {\n gateway {\n mesh {}\n}\n}\n}'
    network = 'network {\n mode = "bridge"\n port "wan" {}\n}'
    spec = f'job "{job_id}" {{\n group "in" {{\n count = 0\n{network}\n{service}\n}}\n}}'
    deploy(project, spec).expect(0, "deployed")
    deploy(project, spec).expect(0, "unchanged")
    result = deploy(project, spec.replace("count = 0", "count = 1"), wait=AT_ONCE).expect(3, "refused").result
    assert "cannot place group in" in result["cause"]


def test_a_system_job_may_have_a_group_for_other_nodes(project, nomad, job_id):
    previews(project, quick(job_id, kind="system", top=other_group("rare", extra=NO_NODE)))


def test_a_cluster_that_adds_nodes_is_no_alarm(project, nomad, job_id):
    nomad.call("PUT", "node/pool/idle", {"Name": "idle"})
    previews(project, quick(job_id, top='node_pool = "idle"'))
    previews(project, quick(job_id, **HUGE), before=[{"name": "nodes", "command": {"run": ["true"]}}])
    nomad.register(quick("nomad-autoscaler"))
    previews(project, quick(job_id, **HUGE), quick(job_id, top=NO_NODE))


def test_a_run_waits_for_the_node_that_an_autoscaler_adds(project, nomad, job_id):
    nomad.register(quick("nomad-autoscaler"))
    project.write("job.hcl", quick(job_id, top=f'constraint {{\n attribute = "${{meta.for}}"\n value = "{job_id}"\n}}'))
    project.plan({"nomad": {"job": "job.hcl"}})
    running = project.start("run", "plan.yaml").await_output("waiting for the autoscaler")
    nomad.call("POST", "client/metadata", {"Meta": {"for": job_id}})
    running.finish().expect(0, "deployed")


def test_room_that_is_taken_is_waited_for(project, nomad, job_id):
    nomad.deploy_by_hand("hog", quick("hog", memory=40_000))
    result = deploy(project, quick(job_id, memory=40_000), wait=AT_ONCE).expect(3, "refused").result
    assert result["retryable"] and "memory exhausted on 1 node; one allocation needs 40,000 MB" in result["cause"]
    project.plan({"nomad": {"job": "job.hcl"}, "wait": PATIENT})
    running = project.start("run", "plan.yaml").await_output("waiting up to")
    assert nomad.get(f"job/{job_id}") is None
    nomad.call("DELETE", "job/hog")
    running.finish().expect(0, "deployed")


def test_room_that_the_rollout_frees_or_takes_or_queues_for_is_no_alarm(project, nomad, job_id):
    nomad.deploy_by_hand(job_id, quick(job_id, memory=40_000, top="priority = 10"))
    previews(project, quick(job_id, version="2", memory=50_000), quick("queued", kind="batch", memory=40_000))
    before = nomad.get("operator/scheduler/configuration")["SchedulerConfig"]
    preempting = {**before, "PreemptionConfig": {"ServiceSchedulerEnabled": True}}
    nomad.call("PUT", "operator/scheduler/configuration", preempting)
    try:
        previews(project, quick("urgent", memory=40_000, top="priority = 90"))
    finally:
        nomad.call("PUT", "operator/scheduler/configuration", before)


def test_a_node_that_is_out_of_service_is_waited_for(project, nomad, job_id):
    path = f"node/{nomad.get('nodes')[0]['ID']}/eligibility"
    project.write("job.hcl", quick(job_id))
    project.plan({"nomad": {"job": "job.hcl"}, "wait": PATIENT})
    nomad.call("POST", path, {"Eligibility": "ineligible"})
    try:
        running = project.start("run", "plan.yaml").await_output("is ineligible")
        assert nomad.get(f"job/{job_id}") is None
    finally:
        nomad.call("POST", path, {"Eligibility": "eligible"})
    running.finish().expect(0, "deployed")


def test_a_missing_variable_is_waited_for(project, nomad, job_id):
    result = deploy(project, quick(job_id, extra=variable_of(job_id)), wait=AT_ONCE).expect(3, "refused").result
    assert result["retryable"] and f"missing Nomad Variable, nomad/jobs/{job_id}" in result["cause"]
    project.plan({"nomad": {"job": "job.hcl"}, "wait": PATIENT})
    running = project.start("run", "plan.yaml").await_output("waiting up to")
    assert nomad.get(f"job/{job_id}") is None
    nomad.call("PUT", f"var/nomad/jobs/{job_id}", {"Items": {"key": "value"}})
    running.finish().expect(0, "deployed")


def test_a_variable_that_is_optional_or_that_something_may_write_is_no_alarm(project, nomad, job_id):
    needs = variable_of(job_id)
    optional = reading('{{ if nomadVarExists "a/b" }}{{ with nomadVar "a/b" }}{{ .key }}{{ end }}{{ end }}')
    prestart = task("setup", extra='lifecycle {\n hook = "prestart"\n}')
    previews(project, quick(job_id, extra=optional), quick(job_id, extra=needs, group=prestart))
    previews(project, quick(job_id, extra=needs), before=[{"name": "write", "command": {"run": ["true"]}}])


def test_a_token_that_may_not_look_goes_on_in_silence(project, use_nomad, job_id):
    nomad = use_nomad(acl=True)
    project.env["NOMAD_TOKEN"] = nomad_token(nomad, "deploy")
    previews(project, quick(job_id, **HUGE))
    nomad.call("PUT", f"var/nomad/jobs/{job_id}", {"Items": {"key": "value"}})
    assert not deploy(project, quick(job_id, extra=variable_of(job_id))).expect(0, "deployed").step["warnings"]
    project.env["NOMAD_TOKEN"] = nomad_token(nomad, "deploy", "prediction")
    assert deploy(project, quick(job_id, **HUGE)).expect(3, "refused").result["reason"] == "would-fail"

    project.env["NOMAD_TOKEN"] = nomad_token(nomad, "deploy", "template-variables")
    missing = quick(job_id, extra=variable_of(f"{job_id}/app"))
    assert deploy(project, missing, wait=AT_ONCE).expect(3, "refused").result["reason"] == "would-fail"
