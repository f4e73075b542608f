"""What the guards cost when all goes well: a rollout, many jobs, many objects, and the help text."""

import itertools
import random
import sys
import time
from dataclasses import replace
from functools import partial

from integration.benchmark import cases, sites
from integration.benchmark.measuring import DEPLOYER, Spoiled, in_turn, measure
from integration.benchmark.table import Figure
from integration.kubernetes import samples
from integration.nomad import jobs
from testkit.waiting import eventually

_SERVER_SIDE = "kubectl apply --server-side -f chart/templates"
_NOMAD_CONNECTIONS = 100


def help_text():
    with sites.folders() as new_project:
        project = new_project()
        lines = ("deployer --help", f"{sys.executable} -c 'import click'")
        ours, theirs = in_turn([lambda counted, line=line: measure(project, line) for line in lines], rounds=31)
    return Figure.ratio("`deployer --help`", ours, theirs, '`python -c "import click"`', 2.0)


def _rollouts(site, line, spec, settled, **step):
    """A side that rolls its own site to the next version."""
    versions = itertools.cycle("123")

    def side(counted):
        site.write(spec(version := next(versions)), **step)
        time.sleep(random.random())  # the kubelet looks once a second; do not start in step with it
        cost = site.run(line, counted).succeeded()
        eventually(lambda: site.serving() == [version] * 2 and settled(site))
        return cost

    side(False)
    return side


def nomad_rollout():
    with sites.nomad() as new_site:
        lines = (DEPLOYER, sites.NomadSite.raw["nomad"])
        ours, theirs = in_turn([_rollouts(new_site(), line, cases.job, bool) for line in lines], rounds=3)
    return Figure.ratio("A good Nomad rolling update", ours, theirs, "`nomad job run`", 1.0)


def kubernetes_rollout():
    def spec(version):
        return cases.web(tag=version, readinessProbe=None)  # a probe would round every time up to its period

    def settled(site):
        return len(site.kube.api("GET", site.kube.path("pods"))["items"]) == 2

    with sites.kubernetes() as new_site:
        lines = (DEPLOYER, sites.KubernetesSite.raw["kubectl"])
        sides = [_rollouts(new_site(), line, spec, settled, wait={"stable_for": "0s"}) for line in lines]
        ours, theirs = in_turn(sides, rounds=45)  # the kubelet's second makes each time vary by as much
    more, beside = ours.seconds - theirs.seconds, "`kubectl apply` and `rollout status`"
    return Figure("A good Kubernetes rollout", f"{more:+.2f} s", "+0.5 s or less", more <= 0.5, ours, theirs, beside)


def many_jobs():
    connections = []

    def side(new_site, line, counted):
        site = new_site()
        names = [f"{site.name}-{number}" for number in range(100)]
        for name in names:
            site.project.write(f"jobs/{name}.hcl", jobs.jobspec(name, count=1))
        site.project.plan({"for_each": names, "nomad": {"job": "jobs/{{ item }}.hcl"}}, name=site.name)
        if counted:
            with site.tapped() as (tap, env):
                cost = replace(measure(site.project, line, env), requests=len(tap.requests))
            connections.append(tap.most_connections)
        else:
            cost = site.run(line)
        if cost.succeeded() and not all(map(site.agent.running, names)):
            raise Spoiled(f"`{line}` left a job down")
        for name in names:
            site.agent.call("DELETE", f"job/{name}")
        eventually(lambda: all(a["ClientStatus"] != "running" for a in site.agent.get("allocations")), 180, 0.5)
        site.agent.call("PUT", "system/gc")
        return cost

    with sites.nomad() as new_site:
        lines = (DEPLOYER, "ls jobs/*.hcl | xargs -P 16 -n 1 nomad job run")
        ours, theirs = in_turn([partial(side, new_site, line) for line in lines], rounds=2)
    figure = Figure.ratio("100 small Nomad jobs", ours, theirs, "`nomad job run` under `xargs -P 16`", 1.0)
    return replace(
        figure,
        result=f"{figure.result}; {connections[0]} connections",
        target=f"{figure.target}; {_NOMAD_CONNECTIONS} or fewer",
        met=figure.met and connections[0] <= _NOMAD_CONNECTIONS,
    )


def objects(count):
    """Of every ten, eight are ConfigMaps, one is a Secret and one a Role."""

    def one(number):
        name = f"item-{number}"
        if number % 10 == 8:
            return samples.manifest("v1", "Secret", name, stringData={"token": f"token-of-{number:08}"})
        if number % 10 == 9:
            rule = {"apiGroups": [""], "resources": ["configmaps"], "resourceNames": [name], "verbs": ["get"]}
            return samples.manifest("rbac.authorization.k8s.io/v1", "Role", name, rules=[rule])
        return samples.config_map(name, owner=f"team-{number % 17}", url=f"https://{name}.example.com/", level="info")

    return [one(number) for number in range(count)]


def _create(new_site, line, count, counted):
    site = new_site()
    site.write(objects(count))
    cost = site.run(line, counted).succeeded()
    if not site.kube.get("configmaps", f"item-{count - 3}"):
        raise Spoiled(f"`{line}` did not make every object")
    return cost


def new_objects():
    with sites.kubernetes() as new_site:
        ours, theirs = in_turn([partial(_create, new_site, line, 1000) for line in (DEPLOYER, _SERVER_SIDE)], rounds=3)
    return Figure.ratio("1,000 new objects", ours, theirs, "`kubectl apply --server-side`", 1.0)


def unchanged_objects():
    with sites.kubernetes() as new_site:
        own, raw = new_site(), new_site()
        sides = [partial(own.run, DEPLOYER), partial(raw.run, _SERVER_SIDE)]
        for site, side in zip((own, raw), sides, strict=True):
            site.write(objects(1000))
            side().succeeded()
        ours, theirs = in_turn(sides, rounds=3)
        own.kube.kubectl("patch", "configmap", "item-500", "--patch", '{"data": {"level": "debug"}}')
        own.run(DEPLOYER).succeeded()
        mended = own.kube.get("configmaps", "item-500")["data"]["level"] == "info"
    figure = Figure.ratio("The same 1,000, unchanged", ours, theirs, "`kubectl apply --server-side`", 0.5)
    return replace(
        figure, result=f"{figure.result}; drift {'mended' if mended else 'missed'}", met=figure.met and mended
    )


def ten_thousand_objects():
    with sites.kubernetes() as new_site:
        (small,) = in_turn([partial(_create, new_site, DEPLOYER, 1000)], rounds=3)
        (large,) = in_turn([partial(_create, new_site, DEPLOYER, 10_000)], rounds=1)
    times = large.seconds / small.seconds
    result, met = f"{times:.1f} times; {large.megabytes:.0f} MB", times <= 11 and large.megabytes < 400
    return Figure("10,000 new objects", result, "11 times or less; under 400 MB", met, large, small, "1,000")
