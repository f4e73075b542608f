"""Events as timestamped lines, as JSON lines, and as the closing summary."""

import errno
import json
from contextlib import suppress
from typing import TextIO

from deployer.report.events import Event
from deployer.report.markdown import to_markdown
from deployer.report.masking import inert
from deployer.report.summary import summarise

_PREFIXES = {"warning": "warning: ", "log": "| "}


def write(stream: TextIO | None, text: str) -> None:
    """For progress, whose loss must not stop a deploy halfway."""
    with suppress(OSError):
        deliver(stream, text)


def deliver(stream: TextIO | None, text: str) -> None:
    """Raises `OSError` if the text is lost, unless its reader has left, as `head` does."""
    if stream is None or stream.closed:
        raise OSError(errno.EBADF, "the output is closed")
    with suppress(BrokenPipeError):
        stream.write(text + "\n")
        stream.flush()


def progress_lines(event: Event) -> list[str]:
    """An event for people, without its time. Evidence waits for the summary."""
    if event["event"] in ("result", "evidence") or not event["message"]:
        return []
    prefix = (f"[{event['step']}] " if event["step"] else "") + _PREFIXES.get(event["event"], "")
    return [inert(prefix + line) for line in event["message"].replace("\r\n", "\n").split("\n")]


class EventLines:
    """The lines of each event, without a step's progress that says what it said last."""

    def __init__(self) -> None:
        self._last_progress: dict[str, str] = {}

    def __call__(self, event: Event) -> list[str]:
        if event["event"] == "progress":
            if self._last_progress.get(event["step"]) == event["message"]:
                return []
            self._last_progress[event["step"]] = event["message"]
        elif event["event"] == "phase" and event["phase"] != "check":  # the same words are now about a new state
            self._last_progress.pop(event["step"], None)
        return progress_lines(event)


class PlainProgress:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._lines_of = EventLines()

    def __call__(self, event: Event) -> None:
        for line in self._lines_of(event):
            write(self._stream, f"{event['time'][11:19]} {line}")


class MarkdownSummary:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __call__(self, event: Event) -> None:
        if event["event"] == "result":
            deliver(self._stream, to_markdown(event))


class Summary:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __call__(self, event: Event) -> None:
        if event["event"] == "result":
            rendered = event["command"] == "render" and not event["exit_code"]
            deliver(self._stream, _rendered_files(event) if rendered else inert(summarise(event)))


def _rendered_files(result: Event) -> str:
    """One file as it is, so that it can be piped on; several with a heading each."""
    files = [(step["name"], *file) for step in result["steps"] for file in step["details"]["files"].items()]
    if len(files) == 1:
        return str(files[0][2]).removesuffix("\n")
    return "\n".join(f"---\n# {step}: {name}\n{text.rstrip()}" for step, name, text in files)


class JsonLines:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __call__(self, event: Event) -> None:
        send = deliver if event["event"] == "result" else write
        send(self._stream, json.dumps(event).replace("##", "#\\u0023"))  # see masking.inert
