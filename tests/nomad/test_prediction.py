"""Which Variables a job cannot start without, and why a group fits no node."""

from types import SimpleNamespace

import pytest

from deployer.targets.nomad.client import autoscaling
from deployer.targets.nomad.model.job import task_digest
from deployer.targets.nomad.prediction import fit, templates
from deployer.targets.nomad.prediction.fit import Shortage


@pytest.mark.parametrize(
    ("text", "paths"),
    [
        ('{{ with nomadVar "a/b" }}{{ .key }}{{ end }}{{- with nomadVar `c` -}}{{ end }}', ["a/b", "c"]),
        ('{{ $v := nomadVar "a" }}{{ (nomadVar "b").key }}{{ range (nomadVar "c").Tuples }}{{end}}', ["a", "b", "c"]),
        ('{{ with nomadVar (print "nomad/jobs/" (env "NOMAD_JOB_ID")) }}{{ end }}', ["nomad/jobs/web"]),
        ('{{ with nomadVar (printf "nomad/jobs/%s/x" (env "NOMAD_JOB_ID")) }}{{ end }}', ["nomad/jobs/web/x"]),
        ('{{ if nomadVarExists "a" }}{{ with nomadVar "a" }}{{ end }}{{ end }}{{ nomadVar "b" }}', ["b"]),
        ('{{ if false }}{{ print "{{ end }}" }}{{ nomadVar "a" }}{{ else if nomadVar "b" }}{{ end }}', []),
        ('{{ with and (nomadVarExists "a") (nomadVar "a") }}{{ end }}', []),
        ('{{ range nomadVarList "a" }}{{ with nomadVar .Path }}{{ end }}{{ end }}', []),
        ('{{-\n if false -}}{{ nomadVar "a" }}{{-\tend\n-}}{{-\n/* nomadVar "c" */\n-}}{{ nomadVar "b" }}', ["b"]),
        ("""{{ if eq $c '"' }}{{ nomadVar "a" }}{{ print '"' }}{{ end }}{{ nomadVar "b" }}""", ["b"]),
        ('{{ define "unused" }}{{ nomadVar "a" }}{{ end }}', []),
        ('{{/* {{ nomadVar "a" }} */}}{{- /* it"s nomadVar "b" */ -}} nomadVar "c"', []),
        ('{{ nomadVar (env "NOMAD_META_path") }}{{ nomadVar $path }}{{ "a" | nomadVar }}{{ nomadVar "a@other" }}', []),
        ('{{ nomadVar ("A" | toLower) }}{{ nomadVar (printf "%d" "a") }}{{ nomadVar (print "a"', []),
    ],
)
def test_only_what_is_always_read_counts(text, paths):
    assert list(templates.paths_read({"EmbeddedTmpl": text}, {"NOMAD_JOB_ID": "web"})) == paths


def test_a_templates_own_delimiters_count():
    template = {"EmbeddedTmpl": '{{ nomadVar "a" }} [[ nomadVar "b" ]]', "LeftDelim": "[[", "RightDelim": "]]"}
    assert list(templates.paths_read(template, {})) == ["b"]


def task(name="app", hook=None, reads=False, memory=100, sidecar=False):
    return {
        "Name": name,
        "Driver": "docker",
        "Lifecycle": hook and {"Hook": hook, "Sidecar": sidecar},
        "Templates": [{"EmbeddedTmpl": '{{ nomadVar "a" }}'}] if reads else None,
        "Resources": {"MemoryMB": memory},
    }


def job(*tasks, count=1, others=(), **keys):
    group = {"Name": "app", "Count": count, "Tasks": list(tasks or [task()])}
    return {"ID": "web", "Namespace": "default", "TaskGroups": [group, *others], **keys}


@pytest.mark.parametrize(
    ("spec", "may_write"),
    [
        (job(task(reads=True)), False),
        (job(task(reads=True), task("warm", "poststart"), task("last", "poststop")), False),
        (job(task(), task("setup", "prestart", reads=True)), False),
        (job(task(reads=True), others=[{"Name": "idle", "Count": 0, "Tasks": [task()]}]), False),
        (job(task(reads=True), task("setup", "prestart")), True),
        (job(task(reads=True), task("beside")), True),
        (job(task(reads=True), others=[{"Name": "other", "Tasks": [task()]}]), True),
    ],
)
def test_a_task_that_runs_meanwhile_may_write_the_variable(spec, may_write):
    needs = templates.needs_of(spec, ["app"])
    assert (len(needs), templates.may_write_them(spec, needs)) == (1, may_write)


def test_a_poststop_task_and_a_group_that_keeps_its_allocations_need_nothing():
    assert not templates.needs_of(job(task(), task("last", "poststop", reads=True)), ["app"])
    assert not templates.needs_of(job(task(reads=True)), [])


def node(memory=1000, reserved=0, **keys):
    return {
        "ID": "1",
        "Name": "one",
        "Datacenter": "eu-1",
        "NodeClass": "",
        "NodePool": "default",
        "Status": "ready",
        "SchedulingEligibility": "eligible",
        "HostVolumes": {},
        "NodeResources": {"Memory": {"MemoryMB": memory}},
        "ReservedResources": {"Memory": {"MemoryMB": reserved}},
        **keys,
    }


def filtered(reason):
    return {"ConstraintFiltered": {reason: 1}}


FULL = {"NodesExhausted": 1, "DimensionExhausted": {"memory": 1}}
WITH_VOLUME = {"TaskGroups": [job()["TaskGroups"][0] | {"Volumes": {"v": {"Type": "host", "Source": "data"}}}]}


@pytest.mark.parametrize(
    ("spec", "metric", "nodes", "shortage"),
    [
        (job(task(memory=600), task("log", "prestart", memory=600, sidecar=True)), FULL, [node()], Shortage.SIZE),
        (job(task(memory=600), task("setup", "prestart", memory=600)), FULL, [node()], Shortage.ROOM),
        (job(task(memory=600)), FULL, [node(reserved=500)], Shortage.SIZE),
        (job(task(memory=2000)), FULL, [node(), node(4000, Status="down")], Shortage.ROOM),
        (job(task(memory=2000), Datacenters=["eu-*"]), FULL, [node(), node(4000, Datacenter="us")], Shortage.SIZE),
        (job(), filtered("os = plan9"), [node()], Shortage.MATCH),
        (job(), filtered("os = plan9"), [node(), node(Drain=True)], Shortage.NODE),
        (job(), filtered("distinct_hosts"), [node()], Shortage.ROOM),
        (job(), filtered("${attr.consul.version} semver >= 1.8.0"), [node()], Shortage.NODE),
        (job(), filtered("missing drivers"), [node()], Shortage.MATCH),
        (job(), filtered("missing drivers"), [node(Drivers={"docker": {"Detected": True}})], Shortage.NODE),
        (job(**WITH_VOLUME), filtered("missing compatible host volumes"), [node()], Shortage.MATCH),
        (job(**WITH_VOLUME), filtered("missing compatible host volumes"), [node(HostVolumes={"data[0]": {}})], None),
        (job(), filtered("CSI volume db has exhausted its available writer claims"), [node()], None),
        (job(NodePool="gpu"), {}, [node()], None),
        (
            job(NodePool="gpu", Datacenters=["eu-1"]),
            {},
            [node(), node(NodePool="gpu", Datacenter="us")],
            Shortage.MATCH,
        ),
        (job(), {}, [node(Status="down")], Shortage.NODE),
        (job(), {}, [node(), node(Status="down")], None),
        (job(), {}, [], None),
    ],
)
def test_what_a_group_lacks(spec, metric, nodes, shortage):
    found = fit.failure_of(spec, "app", metric, nodes)
    assert (found and found.shortage) == shortage


@pytest.mark.parametrize("tasks", [{}, {"Tasks": None}, {"Tasks": []}])
def test_a_gateways_group_has_no_task_until_nomad_adds_one(tasks):
    gateway = job(TaskGroups=[{"Name": "app", **tasks}])
    assert templates.needs_of(gateway, ["app"]) == []
    assert fit.failure_of(gateway, "app", filtered("missing drivers"), [node()]).message.endswith("rules out 1 node")
    assert fit.demand(gateway["TaskGroups"][0])["memory"] == 0
    assert task_digest(gateway) == task_digest(job(task("connect-ingress-web")))


@pytest.mark.parametrize(
    ("new", "shrinks"),
    [
        (job(count=3), False),
        (job(task(memory=200), count=2), False),
        (job(), True),
        (job(task(memory=50), count=3), True),
    ],
)
def test_a_rollout_that_gives_up_room(new, shrinks):
    assert fit.shrinks(new, job(count=2)) == shrinks


@pytest.mark.parametrize(
    ("attribute", "status", "may"),
    [
        ("kernel.name", "dead", False),
        ("kernel.name", "running", True),
        ("platform.aws.instance-type", "dead", True),
        ("unique.platform.gce.id", "dead", True),
    ],
)
def test_an_autoscaler_or_a_cloud_may_add_nodes(attribute, status, may):
    listed = SimpleNamespace(get_jobs=lambda: [{"ID": "autoscaler", "Status": status}])
    api = SimpleNamespace(region=None, read_briefly=lambda call: call(), within=lambda *_: SimpleNamespace(jobs=listed))
    api.node = SimpleNamespace(get_node=lambda _: {"Attributes": {attribute: "x"}})
    assert autoscaling.may_add_nodes(api, [node()]) == may
