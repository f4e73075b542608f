"""Many Nomad jobs in one plan: a hundred, the same on a distant server, and a thousand."""

from dataclasses import replace
from functools import partial

from integration.benchmark import sites
from integration.benchmark.measuring import DEPLOYER, REMOTE_DELAY, Spoiled, in_turn
from integration.benchmark.table import Figure
from integration.nomad import jobs

_XARGS = "ls jobs/*.hcl | xargs -P 16 -n 1 nomad job run"
_BESIDE = "`nomad job run` under `xargs -P 16`"
_MOST_CONNECTIONS = 100  # Nomad's default limit for one client
_MOST_REQUESTS = 20  # for each job


def _deploy(line, counts, counted=False, delay=0.0, extra=""):
    """A new job for each count of allocations, on a new agent."""
    with sites.nomad() as new_site:
        site, wanted = new_site(), {f"job-{number}": count for number, count in enumerate(counts)}
        for name, count in wanted.items():
            site.project.write(f"jobs/{name}.hcl", jobs.jobspec(name, count=count, extra=extra))
        site.project.plan({"for_each": list(wanted), "nomad": {"job": "jobs/{{ item }}.hcl"}})
        cost = site.run(line, counted, delay).succeeded()
        registered = {job["ID"] for job in site.agent.get("jobs")}
        if registered != set(wanted) or not all(site.agent.running(name) for name, count in wanted.items() if count):
            raise Spoiled(f"`{line}` left a job down")
    return cost


def hundred_jobs(size=100):
    ours, theirs = in_turn([partial(_deploy, line, [1] * size) for line in (DEPLOYER, _XARGS)], rounds=1)
    figure, each = Figure.ratio(f"{size} small Nomad jobs", ours, theirs, _BESIDE, 0.8), ours.requests / size
    return replace(
        figure,
        result=f"{figure.result}; {each:.1f} requests a job; {ours.connections} connections",
        target=f"{figure.target}; {_MOST_REQUESTS} or fewer; {_MOST_CONNECTIONS} or fewer",
        met=figure.met and each <= _MOST_REQUESTS and ours.connections <= _MOST_CONNECTIONS,
    )


def remote(size=100):
    ours, theirs = (_deploy(line, [1] * size, delay=REMOTE_DELAY) for line in (DEPLOYER, _XARGS))
    return Figure.ratio(f"{size} small Nomad jobs, 50 ms away", ours, theirs, _BESIDE, 0.8)


def tenfold(size=100):
    """Each task needs an executor process, so one agent cannot run a thousand. Nine jobs in ten have a count of 0."""
    counts = [0 if number % 10 else 1 for number in range(size)]
    small, large = (_deploy(DEPLOYER, counts * times, extra=jobs.NO_LOGS) for times in (1, 10))
    time, memory = large.seconds / small.seconds, large.megabytes / small.megabytes
    result, met = f"{time:.1f} times the time; {memory:.1f} times the memory", max(time, memory) <= 10
    return Figure(f"{size * 10:,} Nomad jobs", result, "10 times or less, each", met, large, small, f"{size:,}")
