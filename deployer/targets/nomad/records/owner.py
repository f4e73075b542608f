"""Which record and lock belong to a step, or to a job that is named on the command line."""

from contextlib import suppress
from dataclasses import dataclass

from deployer.targets.nomad.client.api import Api, Rejected, segment
from deployer.targets.nomad.records.store import Kind, VariableStore, list_records, owned_jobs
from deployer.targets.nomad.settings import NamedJob, NomadSettings


@dataclass(frozen=True)
class Owner:
    kind: Kind
    name: str
    store: VariableStore


def owner_of(api: Api, settings: NomadSettings, job_id: str) -> Owner:
    if settings.family:
        return Owner("family", settings.family, VariableStore.named(api, "family", settings.family))
    job = Owner("job", job_id, VariableStore.named(api, "job", job_id))
    if not isinstance(settings, NamedJob) or job.store.has_record():
        return job
    family = Owner("family", job_id, VariableStore.named(api, "family", job_id))
    # A job that only shares its name with a family is not that family.
    if family.store.has_record() and api.read(lambda: api.job.get_job(segment(job_id))) is None:
        return family
    with suppress(Rejected):  # a token that uses no Variables
        for store, record in list_records(api, api.namespace, "family"):
            if job_id in owned_jobs(record.text):
                return Owner("family", record.name, store)
    return job
