"""Finding a Nomad binary: on PATH, from conda-forge, or from HashiCorp's checksummed releases."""

import hashlib
import io
import platform
import shutil
import zipfile
from pathlib import Path

import requests

from testkit import tools

NEWEST = "1.11.3"
RELEASES = "https://releases.hashicorp.com/nomad"


def any_nomad():
    found = shutil.which("nomad")
    return Path(found) if found else nomad_version(NEWEST)


def nomad_version(version):
    if tools.conda():
        return tools.conda_bin(f"nomad-{version}", f"nomad={version}") / "nomad"
    binary = tools.CACHE / f"nomad-{version}-release" / "nomad"
    with tools.installing(f"nomad-{version}"):
        if not binary.exists():
            download(version, binary)
    return binary


def download(version, binary, releases=RELEASES):
    machine = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
    name = f"nomad_{version}_{platform.system().lower()}_{machine}.zip"
    sums = _get(f"{releases}/{version}/nomad_{version}_SHA256SUMS").decode().splitlines()
    archive = _get(f"{releases}/{version}/{name}")
    if [hashlib.sha256(archive).hexdigest(), name] not in [line.split() for line in sums]:
        raise tools.Unavailable(f"{name} does not match its published checksum")
    binary.parent.mkdir(parents=True, exist_ok=True)
    partial = binary.with_suffix(".partial")
    partial.write_bytes(zipfile.ZipFile(io.BytesIO(archive)).read("nomad"))
    partial.chmod(0o755)
    partial.replace(binary)


def _get(url):
    try:
        response = requests.get(url, timeout=60)
        response.raise_for_status()
    except requests.RequestException as error:
        raise tools.Unavailable(f"cannot download {url}: {error}") from error
    return response.content
