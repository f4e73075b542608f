"""Asking for the evaluation that marks a healthy deployment successful, which Nomad puts off for over a second."""

from contextlib import suppress

from deployer.errors import DeployerError, Interrupted
from deployer.targets.nomad.client.api import Api, segment
from deployer.targets.nomad.model.job import Json


def awaits_only_an_evaluation(deployment: Json) -> bool:
    groups = (deployment.get("TaskGroups") or {}).values()
    return deployment["Status"] == "running" and all(
        group["HealthyAllocs"] >= group["DesiredTotal"] and (group["Promoted"] or not group["DesiredCanaries"])
        for group in groups
    )


class EarlyEvaluation:
    """Asks once for each version that this run registered. The verdict stays the scheduler's."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._own: dict[tuple[str, int], bool] = {}  # popped atomically, since signals call from other threads

    def made(self, job: Json) -> None:
        self._own[job["ID"], job["JobModifyIndex"]] = True

    def saw(self, *deployments: Json) -> None:
        for deployment in filter(awaits_only_an_evaluation, deployments):
            if self._own.pop((deployment["JobID"], deployment["JobSpecModifyIndex"]), False):
                self._evaluate(deployment["JobID"])

    def _evaluate(self, job_id: str) -> None:
        with suppress(DeployerError, Interrupted):  # Nomad's own comes anyway
            self._api.write_briefly(lambda: self._api.job.evaluate_job(segment(job_id)))
