"""Where a release's record is kept, and finding those of all releases."""

import re
from dataclasses import replace

from deployer.contracts.values import Recorded
from deployer.kube.client.cluster import Cluster
from deployer.kube.client.store import list_records, state_name


def store_name(release: str) -> str:
    return state_name("helm", "release", release)


def listed(cluster: Cluster, namespace: str | None) -> list[Recorded]:
    """A store's name has only the start of a long release's name, which its versions' labels have in full."""
    found = []
    for record in list_records(cluster, namespace):
        short = record.name.removeprefix("deployer-helm-release-").rpartition("-")[0]
        names = (short, *re.findall(r"release ([a-z0-9.-]+) revision \d", record.text))
        if name := next((name for name in names if store_name(name) == record.name), None):
            found.append(replace(record, name=name))
    return found
