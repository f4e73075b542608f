import io

import pytest
from rich.console import Console

from deployer.report.events import Reporter
from deployer.report.live import LiveProgress
from deployer.report.result import Outcome, Result
from testkit.waiting import eventually

HIDE_CURSOR, SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen = io.StringIO()
    console = Console(file=screen, force_terminal=True, force_interactive=True, width=80, height=24, color_system=None)
    reporter = Reporter([LiveProgress(console)])
    yield reporter, screen
    reporter.finish(Result("run", Outcome.DEPLOYED, 0))
    assert screen.getvalue().rfind(SHOW_CURSOR) > screen.getvalue().rfind(HIDE_CURSOR)


def instance(number, state="healthy", detail=""):
    return {"label": f"web/{number}", "state": state, "canary": False, "current": True, "detail": detail}


def test_many_steps_share_the_screen_with_the_unwell_instances_first(terminal):
    reporter, screen = terminal
    instances = [*map(instance, range(30)), instance(30, "sick", "[red]exit\x07 1")]
    for step in "abcde":
        reporter.emit("progress", step, "30 of 31 healthy", instances=instances)
    drawn = eventually(lambda: [frame for frame in screen.getvalue().split("\x1b[2K") if "[e]" in frame])
    frame = drawn[0].splitlines()
    assert [line.partition("s [")[2] for line in frame[:20:4]] == [f"{step}] 30 of 31 healthy" for step in "abcde"]
    assert frame[1].split() == ["web/30", "new", "sick", r"[red]exit\x07", "1"]
    assert frame[3].strip() == "and 29 more"


def test_a_check_keeps_its_spinner_and_a_question_gets_a_still_screen(terminal):
    reporter, screen = terminal
    reporter.emit("phase", "web", "checking", phase="check")
    assert "s [web] checking" in screen.getvalue() and SHOW_CURSOR not in screen.getvalue()
    reporter.emit("question", None, "")
    assert SHOW_CURSOR in screen.getvalue()


def test_the_share_of_requests_stays_in_view_during_a_check(terminal):
    reporter, screen = terminal
    reporter.emit("progress", "web", "1 of 1 pods are ready", instances=[instance(0)], canary_traffic=10)
    reporter.emit("phase", "web", "checking", phase="check")
    eventually(lambda: "canary 10%, stable 90%" in screen.getvalue().rpartition("s [web] checking")[2])
