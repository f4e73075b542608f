"""What the record keeps of a version."""

from pydantic import BaseModel, ConfigDict

from deployer.contracts.values import Version


class VersionData(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    bundle: str  # the ID of its manifests
    stages: list[str] = []  # the bundles of the stages that are left
    closing: str | None = None  # the last of them, while its promotion has not got as far as the apply
    stable: dict[str, str] = {}  # what each workload ran when the stages began
    work: list[str] = []  # the Jobs that it runs
    lasting: list[str] = []  # what else it does that no rollback undoes
    waiting: list[str] = []  # those of both that its stages leave for the promotion
    install: bool = False  # it has hooks, and is a first install rather than an upgrade
    as_found: bool = False  # someone else deployed or changed it, so its objects are taken as they are
    only: str | None = None  # the one object of it that the command line named

    @classmethod
    def of(cls, version: Version) -> "VersionData":
        return cls.model_validate(version.data)

    def version(self, id: str, label: str) -> Version:
        return Version(id, label, self.model_dump(exclude_defaults=True))


def amended(version: Version, **changes: object) -> Version:
    return VersionData.of(version).model_copy(update=changes).version(version.id, version.label)
