"""When a deployment's last evaluation is asked for."""

from types import SimpleNamespace

import pytest

from deployer.targets.nomad.client.early_evaluation import EarlyEvaluation


def deployment(status="running", index=7, **group):
    numbers = {"HealthyAllocs": 2, "DesiredTotal": 2, "DesiredCanaries": 0, "Promoted": False, **group}
    return {"JobID": "web", "JobSpecModifyIndex": index, "Status": status, "TaskGroups": {"app": numbers}}


@pytest.mark.parametrize(
    ("seen", "asked"),
    [
        (deployment(), ["web"]),
        (deployment(DesiredCanaries=2, Promoted=True), ["web"]),
        (deployment(DesiredCanaries=2), []),
        (deployment(HealthyAllocs=1), []),
        (deployment("paused"), []),
        (deployment(index=8), []),
    ],
)
def test_only_our_own_healthy_deployment_is_hurried_and_only_once(seen, asked):
    sent = []
    early_evaluation = EarlyEvaluation(
        SimpleNamespace(write_briefly=lambda call: call(), job=SimpleNamespace(evaluate_job=sent.append))
    )
    early_evaluation.made({"ID": "web", "JobModifyIndex": 7})
    early_evaluation.saw(seen, seen)
    assert sent == asked
