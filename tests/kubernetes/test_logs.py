"""Reading a crashed container's log while the kubelet removes its earlier runs."""

from types import SimpleNamespace

import pytest

from deployer.kube.health import logs

GONE = "unable to retrieve container logs for containerd://4f2a"
STATUS = {"name": "main", "ready": False, "state": {"terminated": {"exitCode": 3}}}
POD = {"metadata": {"name": "web-0", "namespace": "shop"}, "status": {"containerStatuses": [STATUS]}}


@pytest.mark.parametrize(
    ("log_at", "shown", "least", "most"),
    [
        (lambda now: "no database", ["no database"], 0, 0),
        (lambda now: GONE if now < 1 else "no database", ["no database"], 1, 2),
        (lambda now: "", [], 0, 0),
        (lambda now: GONE, [], 3, 4),
    ],
    ids=["there", "late", "empty", "gone for good"],
)
def test_only_a_log_that_was_just_removed_is_waited_for(monkeypatch, log_at, shown, least, most):
    monkeypatch.setattr(logs, "hide_secrets_of", lambda cluster, pod: None)
    pauses = []
    clock = SimpleNamespace(sleep=pauses.append, monotonic=lambda: sum(pauses))
    api = SimpleNamespace(open=lambda *words, query: SimpleNamespace(data=log_at(sum(pauses)).encode()))
    evidence = logs.log_evidence(SimpleNamespace(api=api, context=SimpleNamespace(clock=clock)), POD)
    assert [found.text for found in evidence] == shown
    assert least <= sum(pauses) <= most  # on the fake clock, with jitter
