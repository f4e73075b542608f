"""The report's page: one file, with no script and nothing to fetch."""

from collections.abc import Iterable
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from deployer.clock import describe
from deployer.errors import Problem
from deployer.report.events import Event
from deployer.report.masking import inert
from deployer.report.summary import NOTES
from deployer.report.timeline import Timeline

_TICK_SECONDS = (0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 86400)
_MOST_TICKS = 7
_DETAILS = ("cause", "evidence", "diff", "findings")


def to_page(result: Event, timeline: Timeline, log: Iterable[str]) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, finalize=_shown, trim_blocks=True, lstrip_blocks=True
    )
    length = max(timeline.length, 0.001)
    tick = next((seconds for seconds in _TICK_SECONDS if length / seconds <= _MOST_TICKS), length)
    environment.filters.update(duration=describe, share=lambda seconds: f"{100 * seconds / length:.2f}%")
    template = environment.from_string(files(__package__).joinpath("page.html.j2").read_text(encoding="utf-8"))
    return template.render(
        result=result,
        detailed=[step for step in result["steps"] if any(step[key] for key in (*_DETAILS, *NOTES))],
        problems=[str(Problem(**problem)) for problem in result["problems"]],
        notes=NOTES,
        timeline=timeline,
        ticks=[tick * count for count in range(int(length * 0.95 / tick) + 1)],
        log="\n".join(log),
    )


def _shown(value: Any) -> Any:
    return inert(value) if isinstance(value, str) and not isinstance(value, Markup) else value
