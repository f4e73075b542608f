"""What the guards cost when a rollout goes well."""

import itertools
import time

from integration.benchmark import cases, many_objects, sites
from integration.benchmark.measuring import DEPLOYER, in_turn
from integration.benchmark.table import Figure
from testkit.waiting import eventually

_AT_ONCE = {"stable_for": "0s"}


def _rolling(site, line, write, rounds):
    """A side that rolls its own site to the next version. `write` takes the site and the version."""
    versions = itertools.cycle("123")
    # The kubelet looks once a second, so the rounds start at moments that are spread evenly over one.
    pauses = itertools.cycle(number / rounds for number in range(rounds))

    def side(counted):
        write(site, version := next(versions))
        time.sleep(next(pauses))
        cost = site.run(line, counted).succeeded()
        eventually(lambda: site.serving() == [version] * 2 and site.is_settled())
        return cost

    side(False)
    return side


def on_nomad(rounds=3):
    def write(site, version):
        site.write(cases.job(version))

    with sites.nomad() as new_site:
        lines = (DEPLOYER, sites.NomadSite.raw["nomad"])
        ours, theirs = in_turn([_rolling(new_site(), line, write, rounds) for line in lines], rounds)
    return Figure.ratio("A good Nomad rolling update", ours, theirs, "`nomad job run`", 1.02)


def _web(version):
    return cases.web(tag=version, readinessProbe=None)  # a probe would round every time up to its period


def on_kubernetes(rounds=9):
    def write(site, version):
        site.write(_web(version), wait=_AT_ONCE)

    with sites.kubernetes() as new_site:
        lines = (DEPLOYER, sites.KubernetesSite.raw["kubectl"])
        ours, theirs = in_turn([_rolling(new_site(), line, write, rounds) for line in lines], rounds)
    return Figure.difference("A good Kubernetes rollout", ours, theirs, "`kubectl apply` and `rollout status`", 0.5)


def with_helm(rounds=5):
    def write(site, version):
        others = many_objects.objects(49)
        for item in others:  # as a chart's version label does, this changes every object
            item["metadata"]["labels"] = {"app.kubernetes.io/version": version}
        site.provide("helm")
        site.write([*_web(version), *others])
        site.project.plan({"helm": {"chart": "./chart", "release": "web"}, "wait": _AT_ONCE})

    with sites.kubernetes() as new_site:
        lines = (DEPLOYER, "helm upgrade --install web chart --wait")
        ours, theirs = in_turn([_rolling(new_site(), line, write, rounds) for line in lines], rounds)
    return Figure.difference("A good Helm upgrade of 50 objects", ours, theirs, "`helm upgrade --wait`", 1.0)
