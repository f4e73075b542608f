"""`deployer init`: a working plan for a file that the user already has."""

import json
import os
import re
from itertools import groupby
from pathlib import Path
from typing import Any

import yaml

from deployer.contracts.values import Adopted
from deployer.documents import KeyPath, map_leaves
from deployer.errors import Invalid, Problem
from deployer.plan.json_schema import plan_schema
from deployer.targets.registry import target_names, target_type

SCHEMA_FILE = "plan.schema.json"
_LONGEST_NAME = 100
_STARTER = {"command": {"run": ["echo", "put your deploy command here"]}}
_IDEAS = """\
    # checks:
    #   - http: { url: "https://example.com/health" }
    # wait: { timeout: 10m }
    # on_failure: [rollback]
"""


def write_plan(source: Path | None, plan: Path, step: dict[str, Any] | None, adopted: Adopted | None) -> list[Path]:
    """Writes the plan and the files that it names, or else none of them. Returns their paths."""
    body = _as_yaml(_with_relative_paths(step, plan.parent) if step else _STARTER).splitlines()
    secrets = adopted.secrets if adopted else {}
    text = "".join(
        [
            f"# yaml-language-server: $schema={SCHEMA_FILE}\n",
            "# The name owns what the plan deploys. Give no other plan the same one.\n",
            yaml.safe_dump({"name": name_for(source or plan.parent)}),
            _as_yaml({"secrets": {name: {"env": name.upper()} for name in secrets}}) if secrets else "",
            f"steps:\n  - {body[0]}\n",
            *(f"    {line}\n" for line in body[1:]),
            _IDEAS,
        ]
    )
    files = {plan: text} | {plan.with_name(n): _as_yaml(v) for n, v in (adopted.files if adopted else {}).items()}
    if taken := next(filter(os.path.lexists, files), None):
        hint = "Choose another file with --plan" if taken == plan else "Move it, or choose another folder with --plan"
        raise Invalid(Problem("exists already", str(taken), hint=hint))
    files[plan.with_name(SCHEMA_FILE)] = json.dumps(plan_schema(), indent=2) + "\n"
    try:
        for file, content in files.items():
            file.write_text(content, encoding="utf-8")
    except OSError as error:
        raise Invalid(Problem(f"cannot be written: {error.strerror}", error.filename)) from None
    return list(files)


def _as_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 30)


class _Dumper(yaml.SafeDumper):
    """Also quotes what only some readers take for a number or a boolean, such as `1e3` and `y`."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[yYnN]$|[-+.]?\d[\w.+-]*$"), None)


def name_for(source: Path) -> str:
    """From the project's folder down, since many projects have a `k8s` or a `blueprint.yaml`."""
    path = source.resolve()
    folders = (path, *path.parents)
    projects = [folder for folder in folders if os.path.lexists(folder / ".git")]
    root = next(iter(projects), Path.cwd() if Path.cwd() in folders else path.parent)
    parts = [root.name, *path.relative_to(root).parts]
    parts[-1] = parts[-1].partition(".")[0]
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", "-".join(part for part, _ in groupby(parts)))
    return name[-_LONGEST_NAME:].strip("-") or "app"


def recognise(source: Path) -> dict[str, Any]:
    """The step for a file: one target's name, with its settings."""
    found = {kind: s for kind in target_names() if (s := target_type(kind).recognise(source)) is not None}
    if len(found) != 1:
        message = f"could be for {' or '.join(found)}" if found else "is not something that a target deploys"
        raise Invalid(Problem(message, str(source), hint="Run `deployer init` alone for a starter plan"))
    return found


def _with_relative_paths(step: dict[str, Any], base: Path) -> Any:
    def relative(_: KeyPath, value: Any) -> Any:
        if not isinstance(value, Path):
            return value
        path = os.path.relpath(value, base)
        return path if path.startswith(".") or value.is_file() else f"./{path}"

    return map_leaves(step, relative)
