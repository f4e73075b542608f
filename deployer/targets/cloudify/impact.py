"""Before an update: the data that it would delete, and the changed scripts that it would not run."""

import io
import tarfile
import zipfile
import zlib
from collections.abc import Collection

from deployer.contracts.values import Finding
from deployer.messages import join_names
from deployer.targets.cloudify.client import ApiError, path
from deployer.targets.cloudify.manager import Manager
from deployer.targets.cloudify.model import Deployment
from deployer.targets.cloudify.nodes import NodeChanges, nodes_in
from deployer.targets.cloudify.versions import DesiredState


class Impact:
    """It finds nothing while the manager has not parsed both blueprints."""

    def __init__(self, manager: Manager, deployment: Deployment, desired: DesiredState) -> None:
        self._manager = manager
        self._deployment = deployment
        self._blueprints = deployment.blueprint, desired.blueprint
        self._installed = {instance.node for instance in deployment.instances if instance.state == "started"}
        self._changes = NodeChanges({}, {}, manager.release)
        if self._installed and not desired.is_stored_in(deployment):
            old, new = ((manager.find(path("blueprints", name)) or {}).get("plan") for name in self._blueprints)
            if old and new:
                after = nodes_in(new, {**deployment.inputs, **desired.inputs})
                self._changes = NodeChanges(nodes_in(old, deployment.inputs), after, manager.release)

    def data_loss(self) -> list[Finding]:
        changes = self._changes
        names = sorted(name for name in changes.deleted & self._installed if changes.old[name].holds_data)
        return [
            Finding("delete-data", f"the update would delete the resources of the node {name}, since {self._why(name)}")
            for name in names
        ]

    def unrun_scripts(self, archive: bytes) -> list[str]:
        """The manager compares a script's path and not its content. `archive` is the new blueprint's."""
        changes = self._changes
        paths = {name: changes.new[name].install_paths() for name in sorted(changes.untouched & self._installed)}
        old, new = self._blueprints
        files = _checksums(archive, set().union(*paths.values())) if paths and old != new else {}
        if not files:
            return []
        try:
            before = _checksums(self._manager.download(old), files)
        except ApiError as error:
            return [f"cannot tell whether a changed script has not run: {error.cause}"]
        edited = {name for name, checksum in files.items() if before.get(name) != checksum}
        return [
            f"a changed script has not run on {node}: {join_names(sorted(edited & used))}. "
            "The manager acts only on nodes whose properties or operations differ"
            for node, used in paths.items()
            if edited & used
        ]

    def _why(self, node: str) -> str:
        if node not in self._changes.new:
            return "the blueprint no longer has it"
        if node in self._changes.changed and not self._changes.new[node].can_update:
            return "its properties or operations change, and the manager reinstalls it for that"
        return "it is reinstalled, alone or with a node that contains it"


def _checksums(archive: bytes, wanted: Collection[str]) -> dict[str, int]:
    """Of the wanted files, by their paths below the archive's one folder."""

    def inner(name: str) -> str:
        return name.removeprefix("./").partition("/")[2]

    try:
        if archive.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(archive)) as zipped:
                members = (entry for entry in zipped.infolist() if not entry.is_dir())
                return {inner(entry.filename): entry.CRC for entry in members if inner(entry.filename) in wanted}
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            chosen = ((inner(m.name), tar.extractfile(m)) for m in tar if m.isfile() and inner(m.name) in wanted)
            return {name: zlib.crc32(file.read()) for name, file in chosen if file}
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, OSError):
        return {}
