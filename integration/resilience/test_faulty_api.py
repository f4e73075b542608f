"""Good and bad versions through a proxy that spoils one request in five. CI has one of each on a target."""

import pytest

from integration.resilience import ledger
from integration.resilience.operations import RUN, Story
from integration.resilience.proxy import Exchange, put_proxy_before
from integration.resilience.spoiling import Spoiler

RUNS = {"bosh": 50, "cloudify": 50, "nomad": 60, "kubernetes": 40, "helm": 10}
SAMPLED = ("bosh", "cloudify", "nomad", "kubernetes")
BATCH = 10  # runs, one after another on the same application


def begin(open_platform, target):
    story = Story(open_platform(target))
    proxy = put_proxy_before(story.platform)
    story.deploy()
    return story, proxy


def spoiled_run(story, proxy, number):
    platform, broken = story.platform, number % 2 == 1
    version = story.write(broken=broken, migration=platform.has_jobs, secret=True, keep=1)
    rollouts = platform.rollouts()
    proxy.meddle = spoiler = Spoiler(f"{type(platform).__name__} {number}", timeout=number % 5 == 4)
    run = story.run(*RUN)
    proxy.meddle = Exchange.relay
    try:
        outcome = judge(story, run, version, broken, platform.rollouts() - rollouts)
    except AssertionError as error:
        error.args = (f"{error}\n\nspoiled:\n" + "\n".join(spoiler.spoiled),)
        raise
    return {"outcome": outcome, "requests": spoiler.requests, "spoiled": len(spoiler.spoiled)}


def judge(story, run, version, broken, rollouts):
    platform, outcome = story.platform, run.result["outcome"]
    if platform.locks():  # several requests in a row were spoiled as the run ended
        story.run("unlock", "plan.yaml", "--yes").expect(0)
        outcome += ", lock left to expire"
    if run.code == 3:  # the same, before its first change
        assert (run.result["reason"], run.result["retryable"]) == ("unreachable", True), run.text
        assert (rollouts, platform.migrations().count(version)) == (0, 0)
        story.ends_on(story.good)
        return outcome
    run.expect(*((1, "rolled-back") if broken else (0, "deployed")))
    story.ends_on(story.good if broken else version)
    assert run.steps["app"]["verified"]
    assert rollouts == 1 + broken, f"{rollouts} rollouts"
    assert platform.migrations().count(version) == platform.has_jobs, f"migrations: {platform.migrations()}"
    assert story.recorded(version) == [run.result["outcome"]]
    return outcome


def sampled_runs(open_platform, target):
    story, proxy = begin(open_platform, target)
    assert sum(spoiled_run(story, proxy, number)["spoiled"] for number in (0, 1)) > 5


def every_run(open_platform, target, first):
    known, failed, begun = ledger.results(), [], None
    for number in range(first, first + BATCH):
        key = ("faults", target, "broken" if number % 2 else "good", number)
        if not known.get(key, {}).get("passed"):
            begun = begun or begin(open_platform, target)
            result = ledger.attempt(key, lambda begun=begun, number=number: spoiled_run(*begun, number))
            if not result["passed"]:
                failed.append(f"run {number}: {result['error']}")
                begun = begun[0].platform.cleanup.close()
    assert not failed, "\n\n".join(failed)


@pytest.mark.parametrize(
    ("target", "first"),
    [(target, first) for first in range(0, max(RUNS.values()), BATCH) for target in RUNS if first < RUNS[target]]
    if ledger.is_full
    else [(target, 0) for target in SAMPLED],
)
def test_no_verdict_is_wrong_and_no_write_is_doubled(open_platform, target, first):
    if ledger.is_full:
        every_run(open_platform, target, first)
    else:
        sampled_runs(open_platform, target)
