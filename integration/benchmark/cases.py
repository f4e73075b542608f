"""Deploys of a version 2 that go well or badly, each on the platform's default settings."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from integration.kubernetes import samples
from integration.kubernetes.node import EMPTY_REGISTRY
from integration.nomad import jobs
from testkit.waiting import eventually


@dataclass(frozen=True)
class Case:
    name: str
    spec: object  # for `Site.write`
    cause: str | None = None  # a pattern for what the report of a bad deploy must say; None for a good one
    live: bool = True  # version 1 runs before it
    arrange: Callable = lambda site: None


def job(version="2", canary=0, **keys):
    update = {"min_healthy_time": "3s", "canary": canary} if "kind" not in keys else None
    return partial(jobs.jobspec, version=version, update=update, restart="", **keys)


_PRESTART = jobs.task("prepare", jobs.CRASH, "2", 'lifecycle {\n hook = "prestart"\n}')
_ARTIFACT = 'artifact {\n source = "http://127.0.0.1:1/release.zip"\n}'
_UNWRITTEN = """template {
  destination = "secrets/token"
  data        = "{{ with nomadVar (print \\"nomad/jobs/\\" (env \\"NOMAD_JOB_ID\\")) }}{{ .token }}{{ end }}"
}"""
NOMAD_LIVE = job("1")
NOMAD = [
    Case("a task crashes", job(script=jobs.CRASH), "DATABASE_URL"),
    Case("a canary crashes", job(script=jobs.CRASH, canary=1), "DATABASE_URL"),
    Case("a prestart task fails", job(group=_PRESTART, canary=1), "DATABASE_URL"),
    Case("the program is missing", job(command="/opt/absent", canary=1), "/opt/absent"),
    Case("the artifact is missing", job(extra=_ARTIFACT, canary=1), "release.zip"),
    Case("a variable is missing", job(extra=_UNWRITTEN, canary=1), "nomad/jobs/"),
    Case("no node matches", job(top=jobs.NO_NODE, canary=1), "plan9"),
    Case("no node has the memory", job(memory=500_000, canary=1), "memory"),
    Case("a batch job fails", job(kind="batch", count=1, script=jobs.CRASH), "DATABASE_URL", live=False),
    Case("a system job crashes", job(kind="system", script=jobs.CRASH), "DATABASE_URL", live=False),
    Case("a rolling update", job()),
    Case("a canary", job(canary=1)),
    Case("a first deploy", job(canary=1), live=False),
    Case("one crash, then well", job(script=f"mkdir local/tried && exit 1; {jobs.SLEEP}", canary=1)),
]


def web(script=samples.SERVE, tag=2, **keys):
    return [samples.deployment(tag, script, replicas=2, **keys)]


def _fill_a_quota(site):
    site.kube.apply(samples.manifest("v1", "ResourceQuota", "small", spec={"hard": {"pods": "2"}}))
    eventually(lambda: site.kube.get("resourcequotas", "small")["status"].get("used"))


def _mounting(source):
    return {
        "pod": {"volumes": [{"name": "files", **source}]},
        "volumeMounts": [{"name": "files", "mountPath": "/files"}],
    }


_INIT = {"name": "prepare", "image": f"{samples.IMAGE}:2", "command": ["sh", "-c", samples.CRASH]}
_TOKEN = [{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "api-token", "key": "token"}}}]
_GREEDY = "exec awk 'BEGIN { for (text = 1;;) text = text text }'"
KUBERNETES_LIVE = web(tag=1)
KUBERNETES = [
    Case("a container crashes", web(samples.CRASH), samples.CRASH_LOG),
    Case("it crashes once ready", web(f"sleep 5; {samples.CRASH}", readinessProbe=None), samples.CRASH_LOG),
    Case("an init container fails", web(pod={"initContainers": [_INIT]}), samples.CRASH_LOG),
    Case("it runs out of memory", web(_GREEDY, resources={"limits": {"memory": "32Mi"}}), "OOMKilled"),
    Case("a Job fails", [*web(), samples.job(samples.CRASH, spec={"backoffLimit": 1})], samples.CRASH_LOG),
    Case("the image is missing", web(image=f"{EMPTY_REGISTRY}/web:2"), "not found"),
    Case("a Secret is missing", web(env=_TOKEN), "api-token"),
    Case(
        "a ConfigMap is missing",
        web(**_mounting({"configMap": {"name": "pages"}})),
        '"pages" not found|ConfigMap.pages',
    ),
    Case("no node has the memory", web(resources={"requests": {"memory": "500Gi"}}), "Insufficient memory|500 ?Gi"),
    Case("a quota is full", web(), "[Qq]uota.small", arrange=_fill_a_quota),
    Case("a rolling update", web()),
    Case("a slow start", web(f"sleep 20; {samples.SERVE}")),
    Case("one crash, then well", web(f"mkdir /files/tried && exit 1; {samples.SERVE}", **_mounting({"emptyDir": {}}))),
]
