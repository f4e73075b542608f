"""`deployer init`: a working plan for a file that the user already has."""

import json
import os
import re
from itertools import groupby
from pathlib import Path
from typing import Any

import yaml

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


def write_plan(source: Path | None, plan: Path) -> list[Path]:
    step = _step_for(source, plan.parent) if source else _STARTER
    body = yaml.safe_dump(step, sort_keys=False, default_flow_style=False, allow_unicode=True).splitlines()
    text = "".join(
        [
            f"# yaml-language-server: $schema={SCHEMA_FILE}\n",
            "# The name owns what the plan deploys. Give no other plan the same one.\n",
            yaml.safe_dump({"name": name_for(source or plan.parent)}),
            f"steps:\n  - {body[0]}\n",
            *(f"    {line}\n" for line in body[1:]),
            _IDEAS,
        ]
    )
    schema, schema_text = plan.with_name(SCHEMA_FILE), json.dumps(plan_schema(), indent=2) + "\n"
    try:
        with plan.open("x", encoding="utf-8") as file:
            file.write(text)
        schema.write_text(schema_text, encoding="utf-8")
    except FileExistsError:
        raise Invalid(Problem("exists already", str(plan), hint="Choose another file with --plan")) from None
    except OSError as error:
        raise Invalid(Problem(f"cannot be written: {error.strerror}", error.filename)) from None
    return [plan, schema]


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


def _step_for(source: Path, base: Path) -> dict[str, Any]:
    found = {kind: s for kind in target_names() if (s := target_type(kind).recognise(source)) is not None}
    if len(found) != 1:
        message = f"could be for {' or '.join(found)}" if found else "is not something that a target deploys"
        raise Invalid(Problem(message, str(source), hint="Run `deployer init` alone for a starter plan"))
    relative: dict[str, Any] = _relative(found, base)
    return relative


def _relative(value: Any, base: Path) -> Any:
    if isinstance(value, dict):
        return {key: _relative(item, base) for key, item in value.items()}
    if isinstance(value, list):
        return [_relative(item, base) for item in value]
    if isinstance(value, Path):
        path = os.path.relpath(value, base)
        return path if path.startswith(".") or value.is_file() else f"./{path}"
    return value
