"""The figures as a Markdown table, with what they were measured on."""

import os
import platform
import re
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from integration.benchmark.measuring import Cost

_COLUMNS = ("Work", "deployer", "Beside", "Result", "Target", "Verdict", "Requests", "CPU seconds", "Peak MB")


@dataclass(frozen=True)
class Figure:
    work: str
    result: str
    target: str
    met: bool
    ours: Cost | None = None
    theirs: Cost | None = None
    beside: str = ""
    details: str = ""  # Markdown, for under the table

    @classmethod
    def ratio(cls, work, ours, theirs, beside, most):
        ratio = ours.seconds / theirs.seconds
        return cls(work, f"{ratio:.2f} of its time", f"{most} or less", ratio <= most, ours, theirs, beside)

    @classmethod
    def difference(cls, work, ours, theirs, beside, most):
        more = ours.seconds - theirs.seconds
        return cls(work, f"{more:+.2f} s", f"+{most} s or less", more <= most, ours, theirs, beside)

    def cells(self):
        sides = [side for side in (self.ours, self.theirs) if side]
        return (
            self.work,
            duration(self.ours.seconds) if self.ours else "",
            f"{self.beside}: {duration(self.theirs.seconds)}" if self.theirs else "",
            self.result,
            self.target,
            "met" if self.met else "**missed**",
            " / ".join(f"{side.requests:,}" for side in sides if side.requests is not None),
            " / ".join(f"{side.cpu_seconds:.2f}" for side in sides if side.megabytes),
            " / ".join(f"{side.megabytes:.0f}" for side in sides if side.megabytes),
        )


def duration(seconds):
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.{2 if seconds < 10 else 1}f} s"


def line(cells):
    return f"| {' | '.join(cells)} |"


def markdown(columns, rows):
    return "\n".join(map(line, (columns, ["---"] * len(columns), *rows)))


def report(figures, versions, load):
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    programs = [f"deployer {metadata.version('deployer-plans')}", f"Python {platform.python_version()}", *versions]
    setting = (
        f"{len(os.sched_getaffinity(0))} cores of {cpu[1] if cpu else platform.machine()}, {memory:.0f} GiB,"
        f" a load of {load:.1f} at the start. {', '.join(programs)}."
    )
    details = [figure.details for figure in figures if figure.details]
    return "\n\n".join([markdown(_COLUMNS, [figure.cells() for figure in figures]), setting, *details])
