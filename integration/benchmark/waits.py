"""How a wait behaves: how soon it acts on a change, and how little it asks while nothing changes."""

import itertools
import statistics
import time

from integration.benchmark import cases, sites
from integration.benchmark.measuring import ABANDONED, DEPLOYER, Command, Cost, Spoiled, say
from integration.benchmark.table import Figure, duration
from integration.kubernetes import samples
from integration.nomad import jobs
from testkit.waiting import eventually

_CHANGES = 7
_AT_ONCE = {"stable_for": "0s"}
_SETTLING_SECONDS = 30
_QUIET_SECONDS = 300


def nomad_reaction():
    """From a canary's being called healthy to its promotion."""

    def spec(version):
        return lambda name: jobs.jobspec(name, count=1, version=version, update={"canary": 1})

    def await_change(site, number):
        index, agent = 0, site.agent
        while True:
            url = f"{agent.address}/v1/job/{site.name}/allocations"
            answer = agent.http.get(url, params={"index": index}, timeout=120)
            index, newest = answer.headers["X-Nomad-Index"], [a for a in answer.json() if a["JobVersion"] == number]
            if any((allocation["DeploymentStatus"] or {}).get("Healthy") for allocation in newest):
                return

    return _reaction("Nomad", sites.nomad, spec, await_change)


def kubernetes_reaction():
    """From a Deployment's being called complete to the write that records the release."""

    def spec(version):
        return [samples.deployment(version)]

    def await_change(site, number):
        for item in site.kube.watch("deployments"):
            counts = {item["status"].get(key) for key in ("replicas", "updatedReplicas", "availableReplicas")}
            if item["status"].get("observedGeneration") == number + 1 and counts == {1}:
                return

    return _reaction("Kubernetes", sites.kubernetes, spec, await_change)


def _reaction(platform, server, spec, await_change):
    delays, versions = [], itertools.cycle("123")
    with server() as new_site:
        site = new_site()
        site.write(spec(next(versions)), wait=_AT_ONCE)
        site.run(DEPLOYER).succeeded()
        for number in range(1, _CHANGES + 1):
            site.write(spec(next(versions)), wait=_AT_ONCE)
            with site.tapped() as (tap, env):
                command = Command(site.project, DEPLOYER, env)
                await_change(site, number)
                changed = time.monotonic()
                command.finish().succeeded()
            writes = [r.time for r in tap.requests if r.method != "GET" and not r.is_for_the_lock]
            # The observer may hear of the change after deployer has acted on it.
            delays.append(max(0, min(moment for moment in writes if moment > changed - 0.25) - changed))
    say("  seconds: " + " ".join(f"{delay:.3f}" for delay in delays))
    median = statistics.median(delays)
    result = f"median {duration(median)}, slowest {duration(max(delays))}"
    return Figure(
        f"From a change on {platform} to the next action", result, "100 ms or less", median <= 0.1, Cost(median)
    )


def nomad_quiet():
    def spec(name):
        return jobs.jobspec(name, count=1, update={"min_healthy_time": "9m", "healthy_deadline": "9m30s"})

    return _quiet("Nomad", sites.nomad, spec)


def kubernetes_quiet():
    gated = cases.web(pod={"readinessGates": [{"conditionType": "example.com/approved"}]})
    return _quiet("Kubernetes", sites.kubernetes, gated)


def _quiet(platform, server, spec):
    with server() as new_site, (site := new_site()).tapped() as (tap, env):
        site.write(spec)
        command = Command(site.project, DEPLOYER, env)
        eventually(site.serving, 180, 1)
        start = time.monotonic() + _SETTLING_SECONDS
        ABANDONED.wait(_SETTLING_SECONDS + _QUIET_SECONDS)
        command.stop()
        if (cost := command.finish()).code is not None:
            raise Spoiled(f"the wait ended: {cost.output[-1500:]}")
    made = [request for request in tap.requests if request.time >= start]
    renewals = sum(request.is_for_the_lock for request in made)
    looks, renewals = (count * 60 / _QUIET_SECONDS for count in (len(made) - renewals, renewals))
    result = f"{looks:.1f} requests a minute, and {renewals:.1f} to renew the lock"
    waited = Cost(_QUIET_SECONDS, requests=len(made))
    return Figure(f"A quiet wait on {platform}", result, "6 or fewer", looks <= 6, waited)
