"""The files of a chart, in a directory or an archive."""

import os
import re
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from deployer.documents import MAX_FILE_BYTES, parse_yaml
from deployer.errors import Invalid
from deployer.kube.objects.model import Object

UNREADABLE = (OSError, EOFError, tarfile.TarError, zlib.error)
_DOCUMENTS = re.compile(r"(README|CHANGELOG|LICENSE)[^/]*|ci|docs|tests|\.helmignore|.*\.lock")
_UNSTEADY = re.compile(
    r"\b(rand[A-Z]\w*|gen[A-Z]\w*|uuidv4|shuffle|keys|values|bcrypt|htpasswd|encryptAES|now|ago|date\w*|\w+sum"
    r"|getHostByName|lookup|Capabilities|IsUpgrade|IsInstall|Revision)\b"
)
_COMMENTS = re.compile(r"\{\{-? ?/\*.*?\*/ ?-?\}\}|^#[^\n{]*$", re.MULTILINE | re.DOTALL)


def files_of(path: Path) -> Iterator[tuple[str, bytes]]:
    """Each name with its content. A packed subchart is opened, since one that is packed again has other dates."""
    if path.is_dir():
        for folder, folders, names in os.walk(path, followlinks=True):
            folders[:] = [name for name in folders if name != ".git"]
            for file in filter(Path.is_file, (Path(folder, name) for name in names)):
                yield from _unpacked(str(file.relative_to(path)), file)
    else:
        with tarfile.open(path, "r:gz") as archive:
            for member in archive:
                if member.isfile() and (packed := archive.extractfile(member)):
                    yield member.name.partition("/")[2], packed.read(MAX_FILE_BYTES)


def _unpacked(name: str, file: Path) -> Iterator[tuple[str, bytes]]:
    if file.suffix == ".tgz" and file.parent.name == "charts":
        yield from ((f"{name}/{inner}", packed) for inner, packed in files_of(file))
    else:
        with file.open("rb") as stream:
            yield name, stream.read(MAX_FILE_BYTES)


def section_of(name: str) -> str:
    """The top file or folder, such as `templates`, of the chart or subchart that a file belongs to."""
    parts = PurePosixPath(name).parts
    while len(parts) > 2 and parts[0] == "charts":
        parts = parts[2:]
    return parts[0] if parts else ""


def essence(name: str, content: bytes) -> object:
    """What of a file can change the release; None if nothing can. An indented `#` may be part of a value."""
    section = section_of(name)
    if _DOCUMENTS.fullmatch(section) or name.endswith("templates/NOTES.txt"):
        return None
    if section in ("Chart.yaml", "values.yaml"):
        return mapping_in(content) or None
    if section in ("templates", "crds"):
        return [
            line.rstrip() for line in _COMMENTS.sub("", content.decode(errors="replace")).splitlines() if line.strip()
        ]
    return content.hex()


def may_render_otherwise(text: str) -> bool:
    """Whether a template's output depends on chance, time, the cluster, the release's past or another file's layout."""
    return any(_UNSTEADY.search(action) for action in re.findall(r"\{\{(?!-? ?/\*)(.*?)\}\}", text, re.DOTALL))


def copy_without_templates(path: Path, destination: Path) -> None:
    for name, content in files_of(path):
        if section_of(name) not in ("templates", "values.schema.json") and ".." not in PurePosixPath(name).parts:
            file = destination / name.replace(".tgz/", "-unpacked/").lstrip("/")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)


def mapping_in(content: bytes) -> Object:
    """Of a file such as Chart.yaml. Helm reports the mistakes in it."""
    with suppress(Invalid):
        for document in parse_yaml(content.decode(errors="replace"), "", lambda text, *_: text, with_lines=False):
            return document.value if isinstance(document.value, dict) else {}
    return {}


def recognise(path: Path) -> Object | None:
    """The step for a path that `deployer init` was given, if it is a chart."""
    folder = path.parent if path.name == "Chart.yaml" else path
    with suppress(*UNREADABLE):
        if (folder / "Chart.yaml").is_file():
            return {"chart": folder}
        if path.suffix == ".tgz" and path.is_file() and any(name == "Chart.yaml" for name, _ in files_of(path)):
            return {"chart": path}
    return None
