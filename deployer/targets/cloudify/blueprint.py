"""The blueprint on this machine: its files, the inputs that it declares, and the archive to upload."""

import gzip
import hashlib
import io
import os
import tarfile
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from deployer.contracts.context import Sources
from deployer.contracts.store import state_directory
from deployer.contracts.values import digest
from deployer.documents import parse_yaml, read_text, typed_scalar
from deployer.errors import Invalid, Problem
from deployer.report.masking import MASK
from deployer.sops import refuse_ciphertext
from deployer.targets.cloudify.model import fit_id
from deployer.targets.cloudify.settings import CloudifySettings

MOST_BYTES = 256 * 1024 * 1024
MOST_FILES = 20_000
_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2")
_NEVER_UPLOADED = (".git", ".hg", ".svn", ".cloudify", ".cfyignore", ".env", ".venv", "__pycache__")
_REPORT_FILES = {"events.jsonl", "logs.txt"}
_LONGEST_SECRET_FILE = 16 * 1024


@dataclass(frozen=True)
class File:
    content: bytes = field(repr=False)
    executable: bool = False


@dataclass(frozen=True)
class Blueprint:
    main_file: str
    files: Mapping[str, File]
    packed: bool = False  # its one file is the archive
    declared: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # the main file's inputs
    parsed: Any = field(default=None, repr=False)  # the main file's content

    @property
    def digest(self) -> str:
        listing = {name: (hashlib.sha256(f.content).hexdigest(), f.executable) for name, f in self.files.items()}
        return digest([self.main_file, listing])

    @property
    def parsed_content(self) -> Any:
        """A value that the main file's comments and layout do not change."""
        others = {name: file for name, file in self.files.items() if name != self.main_file}
        return [self.parsed, replace(self, files=others).digest]

    def id_for(self, deployment: str) -> str:
        """The manager never replaces a blueprint, so each content has an ID of its own."""
        return fit_id(f"{'' if deployment[0].isalpha() else 'b'}{deployment}-{self.digest[:12]}")

    def archive(self) -> bytes:
        if self.packed:
            return self.files["archive"].content
        packed = io.BytesIO()
        with gzip.GzipFile(fileobj=packed, mode="wb", mtime=0) as zipped, tarfile.open(None, "w", zipped) as tar:
            top = tarfile.TarInfo("blueprint")
            top.type, top.mode = tarfile.DIRTYPE, 0o755
            tar.addfile(top)
            for name, file in sorted(self.files.items()):
                entry = tarfile.TarInfo(f"blueprint/{name}")
                entry.size, entry.mode = len(file.content), 0o755 if file.executable else 0o644
                tar.addfile(entry, io.BytesIO(file.content))
        return packed.getvalue()


def read_blueprint(settings: CloudifySettings, sources: Sources, mask: Callable[[str], str]) -> Blueprint:
    given = sources.path(settings.blueprint)
    if settings.blueprint.endswith(_ARCHIVES):
        return Blueprint(settings.blueprint_file, {"archive": _read(given, MOST_BYTES)}, packed=True)
    is_folder = os.path.isdir(given)  # noqa: PTH112 - Path.is_dir raises on an overlong name
    name = str(Path(settings.blueprint, settings.blueprint_file)) if is_folder else settings.blueprint
    text, main = sources.read(name), sources.path(name)
    documents = parse_yaml(text, name, typed_scalar)
    if len(documents) != 1 or not isinstance(documents[0].value, dict):
        raise Invalid(Problem("is not a blueprint: expected one YAML mapping", name))
    declared = documents[0].value.get("inputs") or {}
    if not isinstance(declared, dict):
        raise Invalid(documents[0].problem(("inputs",), "`inputs` must be a mapping"))
    private = [main, state_directory(), sources.plan_file, *map(sources.path, settings.inputs_files)]
    files = _read_folder(main.parent, {file.resolve() for file in private})
    files = {name: file for name, file in files.items() if not _is_a_secret(file, mask)}
    imports = documents[0].value.get("imports")
    for imported in files.keys() & map(str, imports if isinstance(imports, list) else ()):
        hint = "Give the secret as an input, from one of the `inputs_files`"
        refuse_ciphertext(files[imported].content.decode(errors="replace"), f"the import {imported}", hint)
    main_file = main.name.removesuffix(".j2")
    inputs = {key: value if isinstance(value, dict) else {} for key, value in declared.items()}
    return Blueprint(main_file, {**files, main_file: File(text.encode())}, declared=inputs, parsed=documents[0].value)


def find_main_file(path: Path) -> Path | None:
    """The blueprint that a file or folder is, if it is one."""
    main = path / "blueprint.yaml" if path.is_dir() else path
    is_yaml = main.is_file() and main.name.removesuffix(".j2").endswith((".yaml", ".yml"))
    lines = read_text(main).splitlines() if is_yaml else []
    return (
        main if any(line.startswith("tosca_definitions_version") and "cloudify_dsl" in line for line in lines) else None
    )


def files_with_secrets(blueprint: Blueprint, mask: Callable[[str], str]) -> list[str]:
    """Among the main file and the small ones, such as a var file that lies beside it."""
    texts = (
        (name, file.content.decode(errors="replace"))
        for name, file in sorted(blueprint.files.items())
        if name == blueprint.main_file or len(file.content) <= _LONGEST_SECRET_FILE
    )
    return [name for name, text in texts if mask(text) != text]


def _is_a_secret(file: File, mask: Callable[[str], str]) -> bool:
    """Whether it is the file that one of the plan's secrets is read from."""
    if len(file.content) > _LONGEST_SECRET_FILE:
        return False
    text = file.content.decode(errors="replace").strip()
    return text != MASK and mask(text) == MASK


def _read_folder(folder: Path, private: Collection[Path]) -> dict[str, File]:
    files: dict[str, File] = {}
    room = MOST_BYTES
    for file in _walk(folder, private):
        if len(files) >= MOST_FILES:
            hint = "Give the blueprint a folder of its own, or list the rest in .cfyignore"
            raise Invalid(Problem(f"has more than the limit of {MOST_FILES:,} files", str(folder), hint=hint))
        files[file.relative_to(folder).as_posix()] = read = _read(file, room)
        room -= len(read.content)
    return files


def _walk(folder: Path, private: Collection[Path]) -> Iterator[Path]:
    ignore_file = folder / ".cfyignore"
    lines = read_text(ignore_file).splitlines() if ignore_file.is_file() else []
    patterns = [*_NEVER_UPLOADED, *(line.strip().strip("/") for line in lines if not line.startswith("#"))]

    def wanted(path: Path) -> bool:
        names = (path.name, path.relative_to(folder).as_posix())
        real = Path(os.path.realpath(path))
        return real not in private and not any(fnmatch(name, pattern) for name in names for pattern in patterns)

    for parent, folders, names in os.walk(folder, onerror=_unreadable, followlinks=True):
        here = Path(parent)
        above = {path.resolve() for path in (here, *here.parents)}  # a link to one of these would never end
        folders[:] = [name for name in folders if wanted(here / name) and (here / name).resolve() not in above]
        if here != folder and _REPORT_FILES.issubset(names):  # it differs after each run, and so would the blueprint
            continue
        yield from (here / name for name in names if wanted(here / name) and (here / name).is_file())


def _unreadable(error: OSError) -> None:
    raise Invalid(Problem(f"cannot be read: {error.strerror}", str(error.filename)))


def _read(path: Path, room: int) -> File:
    try:
        status = path.stat()
        if status.st_size > room:
            raise Invalid(Problem(f"takes the blueprint past the limit of {MOST_BYTES >> 20} MiB", str(path)))
        return File(path.read_bytes(), bool(status.st_mode & 0o100) and not path.name.endswith(_ARCHIVES))
    except OSError as error:
        raise Invalid(Problem(f"cannot be read: {error.strerror}", str(path))) from None
