"""Plain lines, JSON lines, the reminder and the closing summary."""

import io
import json
import re
from dataclasses import fields
from pathlib import Path

from deployer.clock import Clock
from deployer.errors import Evidence
from deployer.report.events import Reporter
from deployer.report.reminder import Reminder
from deployer.report.result import Outcome, Result, StepResult
from deployer.report.streams import JsonLines, PlainProgress, Summary
from testkit.harness import ROOT


def written(sink):
    stream = io.StringIO()
    return Reporter([sink(stream)]), stream


def progress(reporter, step, message):
    reporter.emit("progress", step, message, state="progressing", instances=[])


def test_each_line_has_its_time_and_step_and_progress_is_not_repeated():
    reporter, stream = written(PlainProgress)
    for _ in range(2):
        progress(reporter, "web", "0 of 2 healthy")
        reporter.emit("log", "web", "a\r\n::error::b\x07")
    reporter.emit("phase", "web", "rolling back", phase="rollback")
    progress(reporter, "web", "0 of 2 healthy")
    reporter.emit("warning", None, "careful")
    log = ["[web] | a", r"[web] | ::error::b\x07"]
    assert re.findall(r"^\d\d:\d\d:\d\d (.*)$", stream.getvalue(), re.MULTILINE) == [
        *("[web] 0 of 2 healthy", *log, *log),
        *("[web] rolling back", "[web] 0 of 2 healthy", "warning: careful"),
    ]


class SetClock(Clock):
    now = 0.0

    def monotonic(self):
        return self.now


def reminders(seconds, each_second):
    clock, heard = SetClock(), []
    reporter = Reporter([lambda event: event["event"] == "waiting" and heard.append((clock.now, event["message"]))])
    reminder = Reminder(reporter, clock)
    for clock.now in range(seconds):
        each_second(reporter, clock.now)
        reminder.tick()
    return heard


def test_a_reminder_follows_every_30_quiet_seconds():
    def speak(reporter, now):
        if now in (0, 20, 85):
            reporter.emit("note", "web", f"said at {now}\nand more")

    assert reminders(120, speak) == [
        (50, "still waiting after 30s: said at 20"),
        (80, "still waiting after 1m: said at 20"),
        (115, "still waiting after 30s: said at 85"),
    ]


def test_progress_that_prints_nothing_does_not_put_off_the_reminder():
    def speak(reporter, now):
        progress(reporter, "web", "0 of 2")
        progress(reporter, "api", "1 of 3")

    assert reminders(40, speak) == [(30, "still waiting after 30s: 1 of 3")]


def test_json_ends_with_the_result_and_keeps_stable_words_whole():
    reporter, stream = written(JsonLines)
    reporter.masker.hide("failed")
    reporter.emit("log", "web", "##[error]it failed\u2028\udcff")
    reporter.finish(Result("run", Outcome.FAILED, 1, reason="check-failed"))
    reporter.emit("log", "web", "from an abandoned thread")
    log, result = map(json.loads, stream.getvalue().splitlines())
    assert log["message"] == "##[error]it ***\u2028\udcff" and "##[" not in stream.getvalue()
    assert (result["event"], result["schema"], result["outcome"]) == ("result", 1, "failed")
    assert result["reason"] == "check-failed"


def test_a_broken_sink_or_a_closed_stream_stops_nothing(capsys):
    closed, heard = io.StringIO(), []
    closed.close()
    Reporter([lambda event: 1 / 0, PlainProgress(closed), heard.append]).emit("note", None, "on")
    assert len(heard) == 1
    assert capsys.readouterr().err == "deployer: could not report an event: ZeroDivisionError\n"


def test_the_summary_says_what_broke_the_evidence_what_is_live_and_what_is_next():
    reporter, stream = written(Summary)
    steps = [
        StepResult("migrate", Outcome.DEPLOYED, not_undone=["the migration"]),
        StepResult("web", Outcome.ROLLED_BACK, "crashed", "web/0 crashed", "version 4", True),
    ]
    steps[1].evidence.append(Evidence("log of web/0", "starting\nno database"))
    result = Result("run", Outcome.ROLLED_BACK, 1, "shop", 7, next="deployer diff", cause="web/0 crashed", seconds=75)
    result.steps = steps
    reporter.finish(result)
    assert stream.getvalue().splitlines() == [
        *("shop release 7: rolled-back in 1m15s", ""),
        *("migrate: deployed", "  not undone: the migration", ""),
        *("web: rolled-back (crashed)", "  cause: web/0 crashed"),
        *("  log of web/0:", "    | starting", "    | no database"),
        *("  live: version 4 (verified)", "", "next: mend the cause above, then deployer diff"),
    ]


def test_the_manual_names_every_event_phase_outcome_and_field():
    source = "".join(file.read_text() for file in Path(ROOT, "deployer").rglob("*.py"))
    words = {*re.findall(r'\.(?:emit|phase)\(\s*"([\w-]+)"', source), *Outcome}
    words |= {field.name for kind in (Result, StepResult) for field in fields(kind)}
    manual = (ROOT / "docs/output.md").read_text()
    assert {word for word in words if f"`{word}`" not in manual} == set()
