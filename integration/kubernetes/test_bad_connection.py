"""An API server that resets, throttles, loses answers and expires watches."""

import random
from collections import Counter

from integration.kubernetes.relay import relay
from integration.kubernetes.samples import CRASH, CRASH_LOG, config_map, deployment, job, service


def test_verdicts_are_right_and_a_job_runs_once(kube):
    chance, watches = random.Random(3), Counter()

    def meddle(method, path):
        if "watch=1" in path:
            watches[kind := path.partition("?")[0]] += 1
            return "expired" if watches[kind] % 2 else None
        return chance.choice(["reset", "busy", "lost"]) if chance.random() < 0.15 else None

    with relay(kube, meddle):
        kube.deploy(deployment(1), service(), job(), config_map(colour="blue")).expect(0, "deployed")
        run = kube.deploy(deployment(2, CRASH), job(), config_map(colour="red")).expect(1, "rolled-back")

    assert CRASH_LOG in run.text and max(watches.values()) > 2
    assert (kube.serving(), len(kube.pods("migrate")), kube.names("leases")) == (["1"], 1, [])
    assert kube.get("configmaps", "settings")["data"] == {"colour": "blue"}
