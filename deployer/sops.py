"""Recognising files that SOPS has encrypted, and having the `sops` program decrypt them."""

import base64
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from deployer import process
from deployer.clock import Clock
from deployer.documents import leaves, parse_yaml, untagged_scalar
from deployer.errors import Invalid, Problem

CIPHERTEXT = re.compile(r"ENC\[AES256_GCM,data:[\w+/=]*,iv:[\w+/=]+,tag:[\w+/=]+,type:\w+\]")
_SECONDS = 120.0
_DOTENV_LINE = re.compile(r"^([^#=\n]+)=(.*)$", re.MULTILINE)
_BARE_VALUE = re.compile(rf"^(\w+ ?= ?|sops_\w+=){CIPHERTEXT.pattern}$", re.MULTILINE)
_FOR_AN_OPERATOR = "SopsSecret"  # an object that is meant to reach the cluster encrypted


@dataclass(frozen=True)
class Encrypted:
    file: str
    text: str
    format: Literal["yaml", "json", "dotenv", "binary"]
    documents: list[Any]  # what can be read with no key: the structure, and the values that were left in the clear


def recognise(text: str, path: Path) -> Encrypted | None:
    """None for an ordinary file. Raises `Invalid` for one that has encrypted values and cannot be decrypted."""
    if not CIPHERTEXT.search(text):
        return None
    file = str(path)
    if re.search(r"^sops_mac=", text, re.MULTILINE):
        values = {name: value for name, value in _DOTENV_LINE.findall(text) if not name.startswith("sops_")}
        return Encrypted(file, text, "dotenv", [values])
    try:
        documents = [found.value for found in parse_yaml(text, file, untagged_scalar, with_lines=False)]
    except Invalid:
        if re.search(r"^sops:", text, re.MULTILINE):
            raise
        documents = []
    documents = [document for document in documents if not _is_for_an_operator(document)]
    if not any(isinstance(document, dict) and "sops" in document for document in documents):
        bare = any(CIPHERTEXT.fullmatch(str(leaf)) for _, leaf in leaves(documents))
        if bare or _BARE_VALUE.search(text):
            message = "has values that SOPS encrypted, but no `sops` section in YAML, JSON or dotenv to decrypt them by"
            raise Invalid(Problem(message, file, hint="Restore the file as `sops` wrote it"))
        return None
    documents = [{key: v for key, v in d.items() if key != "sops"} for d in documents if isinstance(d, dict)]
    if not text.lstrip().startswith("{"):
        return Encrypted(file, text, "yaml", documents)
    if list(documents[0]) == ["data"] and isinstance(documents[0]["data"], str) and path.suffix != ".json":
        return Encrypted(file, text, "binary", [])
    return Encrypted(file, text, "json", documents)


def decrypt(encrypted: Encrypted, clock: Clock, output: str) -> str:
    """Both texts go through pipes. `output` is one of the formats."""
    if not (program := shutil.which("sops")):
        message = "is encrypted with SOPS, and there is no `sops` program on the PATH"
        raise Invalid(Problem(message, encrypted.file, hint="Install sops"))
    argv = [program, "--decrypt", "--input-type", encrypted.format, "--output-type", output, "/dev/stdin"]
    done = process.capture(argv, clock, timeout=_SECONDS, stdin=encrypted.text)
    if done.code is None:
        raise Invalid(Problem(f"sops did not decrypt it within {_SECONDS:g}s", encrypted.file))
    if done.code != 0:
        cause = " ".join(done.stderr.replace("|", " ").split())[:1500] or process.describe_exit(done.code)
        raise Invalid(Problem(f"sops cannot decrypt it: {cause.rstrip('.')}", encrypted.file))
    if encrypted.format == "binary" and re.search("[\0\ufffd]", done.stdout):
        raise Invalid(Problem("is not UTF-8 text once it is decrypted", encrypted.file))
    return done.stdout.removeprefix("\ufeff")


def refuse_ciphertext(value: Any, what: str, hint: str) -> None:
    """For a JSON value that another program has made from files, which deployer had no chance to decrypt."""
    if isinstance(value, list):
        for item in value:
            refuse_ciphertext(item, what, hint)
    elif not _is_for_an_operator(value) and any(_has_ciphertext(leaf) for _, leaf in leaves(value)):
        raise Invalid(Problem(f"{what} has values that are still encrypted with SOPS", hint=hint))


def _has_ciphertext(leaf: Any) -> bool:
    if not isinstance(leaf, str) or len(leaf) < 60:
        return False
    with suppress(ValueError):  # as a Kubernetes Secret holds it, where kustomize wraps long lines
        leaf = base64.b64decode(leaf.replace("\n", ""), validate=True).decode()
    return bool(CIPHERTEXT.search(leaf))


def _is_for_an_operator(document: Any) -> bool:
    return isinstance(document, dict) and document.get("kind") == _FOR_AN_OPERATOR
