"""What can be worked out about releases that the first deployer recorded. No other module knows of them.

Such a release names neither its plan file nor its steps, and a `command` step's part stayed on the machine that ran it.
No one record holds what is missing, so it is inferred from all the records of a plan.
"""

from collections.abc import Iterable, Sequence

from deployer.state.record import Record
from deployer.state.transitions import Status


def kept_commands_elsewhere(records: Iterable[Record]) -> bool:
    """Whether a command that has no record here may have run all the same."""
    return any(not release.steps for record in records for release in record.good[:1])


def note_done_work(
    records: Iterable[Record], plan_digests: Sequence[str], commands: Iterable[tuple[Record, str]]
) -> None:
    """Give each command that has no record here its input as done, if a good release had this very plan's input."""
    newest = (release for record in records for release in record.good[:1] if not release.steps)
    if any(release.plan_digest in plan_digests and release.status is Status.DEPLOYED for release in newest):
        for record, digest in commands:
            record.done = [digest]


def is_of_another_plan_file(record: Record, records: Sequence[Record]) -> bool:
    """For one that names no plan file. Where every step has a past of its own, only a common release shows one plan."""
    if record.checkout or any(release.checkout for release in record.standing[:1]):
        return False
    ours = {release.plan_digest for own in records for release in own.releases if release.kind == "run"}
    return all(own.releases for own in records) and ours.isdisjoint(r.plan_digest for r in record.releases)
