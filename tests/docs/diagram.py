"""Draws the state diagram in docs/architecture.md from the table of transitions: python -m tests.docs.diagram"""

import re

from deployer.state.transitions import FIRST, TRANSITIONS
from testkit.harness import ROOT

FILE = ROOT / "docs/architecture.md"


def diagram():
    def node(status):
        return status.replace("-", "_")

    lines = [f"[*] --> {node(status)}: {kind}" for kind, status in FIRST.items()]
    for event, (sources, result) in TRANSITIONS.items():
        lines += [f"{node(source)} --> {node(result)}: {event}" for source in sources]
    return "\n  ".join(["```mermaid\nstateDiagram-v2", *lines]) + "\n```"


def redrawn():
    return re.sub(r"(?s)```mermaid.*?```", diagram(), FILE.read_text())


if __name__ == "__main__":
    FILE.write_text(redrawn())
