"""Building a kustomization, with the images that the step sets."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, StringConstraints, WithJsonSchema, model_validator

from deployer import process
from deployer.contracts.context import Context
from deployer.documents import parse_yaml, read_text
from deployer.errors import Invalid, Problem
from deployer.fields import Settings, Text, as_text
from deployer.kube.objects.model import Object, entries
from deployer.kube.objects.scalars import kubectl_scalar

KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_SECONDS = 120.0
_REFERENCE = re.compile(r"(?P<newName>[^@]+?)?(:(?P<newTag>[^:/@]*))?(@(?P<digest>.*))?", re.DOTALL)
_Word = Annotated[Text, StringConstraints(pattern=r"^\S+$")]


class Image(Settings):
    """An entry of a kustomization's `images`."""

    name: _Word
    new_name: _Word | None = Field(None, alias="newName")
    new_tag: _Word | None = Field(None, alias="newTag")
    digest: _Word | None = None

    @model_validator(mode="after")
    def _sets_something(self) -> Self:
        if not (self.new_name or self.new_tag or self.digest):
            raise ValueError(f"give {self.name} a tag, a digest or another name")
        return self


def _parts(reference: str) -> Object:
    match = _REFERENCE.fullmatch(reference)
    assert match
    return {key: part for key, part in match.groupdict().items() if part is not None}


def _from_pair(name: str, value: Any) -> Object:
    value = as_text(value)
    if not isinstance(value, str) or not re.search(r"[:/@]", value):
        return {"name": name, "newTag": value}
    return {"name": name, **_parts(f"@{value}" if value.startswith("sha256:") else value)}


def _from_text(text: str) -> Object:
    """As `kustomize edit set image` takes it: NAME:TAG or NAME=IMAGE:TAG."""
    name, equals, reference = text.rpartition("=")
    parts = _parts(reference)
    return {"name": name if equals else parts.pop("newName", ""), **parts}


def _listed(value: Any) -> Any:
    if isinstance(value, dict):
        return [_from_pair(name, inner) for name, inner in value.items()]
    return [_from_text(item) if isinstance(item, str) else item for item in value] if isinstance(value, list) else value


Images = Annotated[list[Image], BeforeValidator(_listed), WithJsonSchema({"type": ["object", "array"]})]


def is_kustomization(path: Path) -> bool:
    with suppress(OSError, ValueError):
        return any((path / name).is_file() for name in KUSTOMIZATIONS)
    return False


def build(name: str, images: Sequence[Image], context: Context) -> str:
    """The images go into a kustomization of our own on top of the user's, which is left as it is."""
    folder = context.sources.path(name)
    if not images:
        return _run(name, folder, context)
    renamed = _renamed_by(folder)
    images = [image.model_copy(update={"name": renamed.get(image.name, image.name)}) for image in images]
    with tempfile.TemporaryDirectory() as temporary:
        top = Path(temporary).resolve()
        listed = [image.model_dump(by_alias=True, exclude_none=True) for image in images]
        content = {"resources": [os.path.relpath(folder.resolve(), top)], "images": listed}
        (top / KUSTOMIZATIONS[0]).write_text(json.dumps(content))
        text = _run(name, top, context)
    if unused := [image.name for image in images if not _appears(image, text)]:
        hint = f"Name each image as `kustomize build {name}` prints it, without its tag"
        raise Invalid(Problem(f"`images` names {', '.join(unused)}, which nothing in {name} runs", hint=hint))
    return text


def _renamed_by(folder: Path) -> dict[str, str]:
    """An image that the overlay renames is also known by its old name, as with `kustomize edit set image`."""
    file = next(folder / name for name in KUSTOMIZATIONS if (folder / name).is_file())
    documents = parse_yaml(read_text(file), str(file), kubectl_scalar, with_lines=False)
    own = [image for document in documents for image in entries(document.value, "images")]
    return {str(image.get("name")): str(image["newName"]) for image in own if image.get("newName")}


def _appears(image: Image, text: str) -> bool:
    tag = re.escape(f":{image.new_tag}") if image.new_tag else r"(:[^\s/]+)?"
    digest = re.escape(f"@{image.digest}") if image.digest else r"(@\S+)?"
    return bool(
        re.search(rf"""[iI]mage\w*: ["']?{re.escape(image.new_name or image.name)}{tag}{digest}["']?\n""", text)
    )


def _run(name: str, folder: Path, context: Context) -> str:
    argv = ["kustomize", "build"] if shutil.which("kustomize") else ["kubectl", "kustomize"]
    if not shutil.which(argv[0]):
        raise Invalid(f"building {name} needs `kustomize` or `kubectl` on the PATH")
    done = process.capture([*argv, str(folder)], context.clock, timeout=_SECONDS)
    if done.code != 0:
        raise Invalid(f"{' '.join(argv)} {name} failed: {process.tail(done.stderr, 10) or 'it ran out of time'}")
    return done.stdout
