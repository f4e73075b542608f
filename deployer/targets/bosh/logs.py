"""The evidence of a failure: the unhealthy instances, and the tails of the failing job's logs."""

import re
import tarfile
import tempfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO

from deployer.errors import Evidence, Refused, Transient
from deployer.files import read_tail
from deployer.process import tail
from deployer.targets.bosh.deployment import Deployment
from deployer.targets.bosh.health import InstanceRow, condition, table
from deployer.targets.bosh.manifest import Manifest

_INSTANCES = 2
_FILES = 3
_LINES = 20
_DOWNLOAD_BYTES = 64 << 20


@dataclass(frozen=True)
class LogFile:
    path: PurePosixPath  # below /var/vcap/sys/log, where each job has a folder
    modified: float
    text: str

    def is_of(self, names: Collection[str]) -> bool:
        """Whether it belongs to one of these jobs or processes."""
        return self.path.parts[0] in names or self.path.name.partition(".")[0] in names


def evidence_of(deployment: Deployment, manifest: Manifest | None, suspects: Collection[str]) -> list[Evidence]:
    rows, task = deployment.rows(), deployment.history().half_applied()
    unhealthy = [row for row in rows if row.id in suspects or (row.expects_vm and condition(row)[1])]
    instances = [Evidence("instances", table(unhealthy, deployment.name))] if unhealthy else []
    jobs = task.failed_jobs if task else []
    # The error of a post-deploy script names the job, but no instance.
    hosts = [row for row in rows if manifest and any(job.get("name") in jobs for job in manifest.jobs(row.group))]
    return [*instances, *job_logs(deployment, unhealthy or hosts, jobs)]


def job_logs(deployment: Deployment, rows: Sequence[InstanceRow], failed_jobs: Collection[str]) -> list[Evidence]:
    """From one instance of each failing group. Logs that cannot be had are named, and fail nothing."""
    reachable = [row for row in rows if row.job_state not in (None, "unresponsive agent") and row.desired == "started"]
    evidence = []
    for row in list({row.group: row for row in reversed(reachable)}.values())[:_INSTANCES]:
        try:
            with tempfile.TemporaryFile() as tarball:
                deployment.download_logs(row.name, tarball, _DOWNLOAD_BYTES)
                tarball.seek(0)
                files = list(read_tails(tarball))
        except (Refused, Transient, OSError) as error:
            evidence.append(Evidence(f"the logs of {row.label}", f"They could not be fetched: {error}"))
            continue
        failing = {*failed_jobs, *(name for name, state in row.processes.items() if state != "running")}
        evidence += [Evidence(f"{file.path} on {row.label}", file.text) for file in most_relevant(files, failing)]
    return evidence


def read_tails(tarball: IO[bytes]) -> Iterator[LogFile]:
    """Each log that is not empty. Of a tarball that was cut short, those before the cut."""
    with suppress(tarfile.TarError, EOFError, zlib.error), tarfile.open(fileobj=tarball) as tar:
        for member in tar:
            file = tar.extractfile(member) if member.isfile() else None
            if file and (text := tail(read_tail(file), _LINES)):
                yield LogFile(PurePosixPath(member.name), member.mtime, text)


def most_relevant(files: Sequence[LogFile], failing: Collection[str]) -> list[LogFile]:
    """Those of the failing jobs if there are any, with error logs first and then the newest."""
    chosen = [file for file in files if file.is_of(failing)] or files
    return sorted(chosen, key=lambda file: (not re.search(r"stderr|\berr", file.path.name), -file.modified))[:_FILES]
