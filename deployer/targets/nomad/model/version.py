"""One version of a job, as the record stores it."""

from collections.abc import Sequence
from dataclasses import MISSING, dataclass, fields
from typing import Literal

from deployer.contracts.values import Version
from deployer.targets.nomad.model.job import Job, counts, fingerprint, is_batch, scaling_digest

# Each group's count in a jobspec. None: the jobspec leaves it to the group's `scaling` block.
Declared = dict[str, int | None]


@dataclass(frozen=True)
class JobVersion:
    id: str
    label: str
    spec: str  # the job's fingerprint, which is also the ID unless the record knew the version before Nomad did
    job: str
    version: int
    created: int  # tells a job from an earlier one of the same ID that was purged
    counts: dict[str, int]
    batch: bool
    scaling: str | None = None  # the digest of its `scaling` blocks
    declared: Declared | None = None  # None: deployed by hand, or by a deployer that did not record them
    held: Literal["all", "some"] | None = None  # how much of the release is not registered until `promote`
    forced: bool = False  # the held release replaces every allocation
    expected: str | None = None  # it is about to be registered, and will have this task digest
    replaces: str | None = None  # the fingerprint of the job that it is expected to replace

    @classmethod
    def from_job(cls, job: Job) -> "JobVersion":
        spec, label = fingerprint(job), f"job {job['ID']} version {job['Version']}"
        numbers = job["Version"], job["CreateIndex"]
        return cls(spec, label, spec, job["ID"], *numbers, counts(job), is_batch(job), scaling_digest(job))

    @classmethod
    def read(cls, version: Version) -> "JobVersion":
        known = {field.name: version.data[field.name] for field in fields(cls) if field.name in version.data}
        return cls(**{"spec": version.id, **known, "id": version.id, "label": version.label})

    def stored(self) -> Version:
        defaults = {field.name: field.default for field in fields(self)} | {"spec": self.id}
        data = {key: value for key, value in vars(self).items() if defaults[key] is MISSING or defaults[key] != value}
        return Version(data.pop("id"), data.pop("label"), data)

    def is_exactly(self, job: Job) -> bool:
        return bool((job["ID"], job["CreateIndex"], job["Version"]) == (self.job, self.created, self.version))


def find(jobs: Sequence[Job], version: JobVersion) -> Job | None:
    """That very version, or the best copy of it."""

    def distance(job: Job) -> tuple[bool, bool, bool]:
        return not version.is_exactly(job), version.scaling not in (None, scaling_digest(job)), job["Stop"]

    return min((j for j in jobs if version.is_exactly(j) or fingerprint(j) == version.spec), key=distance, default=None)
