"""Offline advice on a jobspec. pyhcl reads only HCL1, so nothing here ever fails a plan."""

from collections.abc import Iterator
from typing import Any

from deployer.targets.nomad.model.job import READS_VARIABLES


def advise(text: str) -> list[str]:
    # Importing pyhcl builds its parser, which takes longer than all the rest of `validate`.
    if "poststop" not in text and ":latest" not in text:
        return []
    import hcl

    try:
        return list(_advice(hcl.loads(text)))
    except Exception:  # HCL2 that it cannot read, or reads into a shape that nobody wrote
        return []


def _advice(document: dict[str, Any]) -> Iterator[str]:
    for _, job in _labelled(document, "job"):
        for _, group in _labelled(job, "group"):
            for name, task in _labelled(group, "task"):
                if any(str(config.get("image")).endswith(":latest") for config in _blocks(task, "config")):
                    yield f"the task {name} uses the tag `latest`, so a rollback would pull the same image"
                poststop = any(block.get("hook") == "poststop" for block in _blocks(task, "lifecycle"))
                if poststop and any(READS_VARIABLES.search(t.get("data", "")) for t in _blocks(task, "template")):
                    yield f"the poststop task {name} reads Nomad Variables, which it may no longer be allowed to"


def _blocks(parent: dict[str, Any], kind: str) -> list[dict[str, Any]]:
    found = parent.get(kind, [])
    return found if isinstance(found, list) else [found]


def _labelled(parent: dict[str, Any], kind: str) -> list[tuple[str, dict[str, Any]]]:
    return [pair for block in _blocks(parent, kind) for pair in block.items()]
