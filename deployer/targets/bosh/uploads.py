"""Find the releases and stemcells that the director lacks, and upload them from their URLs or local files."""

import tarfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from deployer.contracts.context import Context
from deployer.contracts.values import Finding
from deployer.errors import Invalid, Refused
from deployer.targets.bosh import artifacts, cli_yaml
from deployer.targets.bosh.artifacts import Artifact, Requirement
from deployer.targets.bosh.deployment import Deployment
from deployer.targets.bosh.manifest import Manifest


@dataclass(frozen=True)
class Tarball:
    """A release or stemcell on this machine."""

    path: Path
    artifact: Artifact
    fingerprints: frozenset[str]  # of a release's jobs and packages


def read_tarball(path: Path, kind: str) -> Tarball | None:
    """None if there is no such file. Raises `Refused` if it is something else."""
    name = f"{kind}.MF"
    try:
        with tarfile.open(path) as tar:
            member = next((m for m in tar if m.isfile() and PurePosixPath(m.name).parts == (name,)), None)
            file = tar.extractfile(member) if member else None
            document = cli_yaml.read(file.read().decode(errors="replace"), name) if file else None
    except FileNotFoundError:
        return None
    except (OSError, EOFError, tarfile.TarError, zlib.error, Invalid) as error:
        why = getattr(error, "strerror", None) or str(error).partition("\n")[0].rstrip(":")
        raise Refused("bad-artifact", f"cannot read {path} as a {kind} tarball: {why}") from error
    about = document.value if document and isinstance(document.value, dict) else {}
    if not {"name", "version"} <= about.keys():
        raise Refused("bad-artifact", f"{path} is not a {kind} tarball: it has no {name} with a name and a version")
    version = getattr(about["version"], "typed", str(about["version"]))
    artifact = Artifact(kind, str(about["name"]), version, str(about.get("operating_system") or ""))
    return Tarball(path, artifact, _fingerprints(about))


def _fingerprints(release: dict[str, Any]) -> frozenset[str]:
    parts = (part for key in ("jobs", "packages", "compiled_packages") for part in release.get(key) or ())
    return frozenset(str(part["fingerprint"]) for part in parts if isinstance(part, dict) and part.get("fingerprint"))


class Uploads:
    def __init__(self, deployment: Deployment, context: Context) -> None:
        self._deployment = deployment
        self._context = context

    def pinned(self, manifest: Manifest, uploaded: Sequence[Artifact]) -> Manifest:
        """With exact versions. For an entry with a local file, `latest` is that file's version."""
        exact = artifacts.pinned(manifest, uploaded)
        for given, entry in zip(artifacts.requirements(manifest), artifacts.requirements(exact), strict=True):
            if given.is_latest and given.file:
                tarball = self._matching_tarball(given)
                entry.entry["version"] = tarball.artifact.version if tarball else given.version
        return exact

    def findings(self, manifest: Manifest, uploaded: Sequence[Artifact], may_yet_come: bool = False) -> list[Finding]:
        """What cannot be uploaded. `may_yet_come`: an earlier step runs first."""
        findings = (self._finding(entry, uploaded) for entry in artifacts.requirements(manifest))
        return [replace(finding, warning=may_yet_come) for finding in findings if finding]

    def pending(self, manifest: Manifest, uploaded: Sequence[Artifact]) -> list[Requirement]:
        """What a deploy of this manifest uploads first."""
        absent = artifacts.missing(manifest, uploaded)
        return [
            entry
            for entry in artifacts.requirements(manifest)
            if (entry.url or self._matching_tarball(entry))
            and (entry in absent or entry.is_latest or self._lacks_packages(entry))
        ]

    def upload_missing(self, manifest: Manifest) -> Manifest:
        """Returns the manifest with exact versions."""
        uploaded = self._deployment.uploaded()
        exact = self.pinned(manifest, uploaded)
        if findings := self.findings(exact, uploaded):
            raise Refused(findings[0].guard, "\n".join(finding.message for finding in findings))
        # Only a download shows what `latest` means at a URL.
        newest = [entry for entry in artifacts.requirements(manifest) if entry.url and entry.is_latest]
        fetched = {(entry.kind, entry.name) for entry in newest}
        for entry in (*newest, *(e for e in self.pending(exact, uploaded) if (e.kind, e.name) not in fetched)):
            self._deployment.upload(entry, self._context.sources.path(entry.file) if entry.file else None)
            uploaded = self._deployment.uploaded()
        exact = self.pinned(manifest, uploaded)
        if lacking := [entry.label for entry in artifacts.missing(exact, uploaded)]:
            raise Refused("missing-artifact", f"the director does not have the {', '.join(lacking)}")
        return exact

    def _finding(self, entry: Requirement, uploaded: Sequence[Artifact]) -> Finding | None:
        if entry.url or "((" in entry.label:
            return None
        present, tarball = entry.met_by(uploaded), self._tarball(entry)
        if tarball and entry.met_by([tarball.artifact]):
            if present and entry.kind == "release" and self._differs(tarball):
                cause = f"the director has a {entry.label} with other jobs or packages than {tarball.path}"
                return Finding("release-differs", f"{cause}. Give the new build a version of its own")
            return None
        if present and not entry.is_latest:
            return None
        if entry.file:
            content = f"holds the {tarball.artifact.id}" if tarball else "does not exist"
            file = self._context.sources.path(entry.file)
            return Finding("missing-artifact", f"cannot upload the {entry.label}: {file} {content}")
        advice = f"Run `bosh upload-{entry.kind}`, or give its entry in the manifest an http(s) or file `url`"
        return Finding("missing-artifact", f"the director does not have the {entry.label}. {advice}")

    def _differs(self, tarball: Tarball) -> bool:
        known = _fingerprints(self._deployment.release(tarball.artifact.name, tarball.artifact.version))
        return not tarball.fingerprints <= known

    def _lacks_packages(self, entry: Requirement) -> bool:
        """As for the CLI, a release is present only if compiled for the stemcell that it names, or else as source."""
        if entry.kind != "release" or "((" in entry.label:
            return False
        packages = self._deployment.release(entry.name, entry.version)["packages"]
        if stemcell := entry.compiled_for:
            return not all(stemcell in (built["stemcell"] for built in p["compiled_packages"]) for p in packages)
        return not all(package["blobstore_id"] for package in packages)

    def _tarball(self, entry: Requirement) -> Tarball | None:
        return read_tarball(self._context.sources.path(entry.file), entry.kind) if entry.file else None

    def _matching_tarball(self, entry: Requirement) -> Tarball | None:
        tarball = self._tarball(entry)
        return tarball if tarball and entry.met_by([tarball.artifact]) else None
