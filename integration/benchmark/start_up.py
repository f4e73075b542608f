"""How long the program takes to start."""

import sys

from integration.benchmark import sites
from integration.benchmark.measuring import in_turn, measure
from integration.benchmark.table import Figure


def help_text():
    with sites.folders() as new_project:
        project = new_project()
        lines = ("deployer --help", f"{sys.executable} -c 'import click'")
        ours, theirs = in_turn([lambda counted, line=line: measure(project, line) for line in lines], rounds=31)
    return Figure.ratio("`deployer --help`", ours, theirs, '`python -c "import click"`', 2.0)
