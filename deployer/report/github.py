"""The result on GitHub Actions: annotations, the job summary and step outputs."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TextIO

from deployer.errors import Problem
from deployer.report.events import Event
from deployer.report.markdown import to_markdown
from deployer.report.masking import inert
from deployer.report.result import Outcome
from deployer.report.streams import write
from deployer.report.summary import headline

_LONGEST_ANNOTATION = 4000
_CHANGED = (Outcome.DEPLOYED, Outcome.AWAITING_PROMOTION, Outcome.WOULD_CHANGE)


def workflow_command(name: str, message: str, **properties: object) -> str:
    listed = ",".join(
        f"{key}={_escaped(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for key, value in properties.items()
        if value
    )
    command = f"{name} {listed}" if listed else name
    return f"::{command}::{_escaped(message[:_LONGEST_ANNOTATION])}"


def _escaped(text: str) -> str:
    return inert(text).replace("%", "%25").replace("\n", "%0A")


class GithubResult:
    def __init__(self, stream: TextIO, environment: Mapping[str, str]) -> None:
        self._stream = stream
        self._environment = environment

    def __call__(self, event: Event) -> None:
        if event["event"] != "result":
            return
        for annotation in self._annotations(event):
            write(self._stream, annotation)
        self._append("GITHUB_OUTPUT", "".join(f"{name}={value}\n" for name, value in outputs(event).items()))
        if event["command"] != "render":
            self._append("GITHUB_STEP_SUMMARY", to_markdown(event) + "\n\n")

    def _annotations(self, result: Event) -> Iterator[str]:
        for problem in result["problems"]:
            text = str(Problem(problem["message"], hint=problem["hint"]))
            yield workflow_command("error", text, **self._place(problem), title="invalid plan")
        # GitHub shows ten errors a step, so a fleet's bystanders must not crowd out the culprit.
        blamed = [s for s in result["steps"] if s["cause"] and s["reason"] != "other-step-failed"]
        for step in blamed:
            level, title = "error" if result["exit_code"] else "notice", f"{step['name']}: {step['outcome']}"
            yield workflow_command(level, step["cause"], **self._place(step), title=title)
        if result["exit_code"] and not blamed and not result["problems"]:
            yield workflow_command("error", result["cause"] or headline(result), title=headline(result))
        for step in result["steps"]:
            for warning in [*step["warnings"], *(f"not undone: {item}" for item in step["not_undone"])]:
                yield workflow_command("warning", warning, **self._place(step), title=step["name"])

    def _place(self, found: Mapping[str, Any]) -> dict[str, object]:
        """GitHub matches a file by its path in the repository, whatever the working directory."""
        if not found["file"]:
            return {}
        root = self._environment.get("GITHUB_WORKSPACE") or "."
        inside = Path(os.path.realpath(found["file"])).is_relative_to(os.path.realpath(root))
        file = os.path.relpath(os.path.realpath(found["file"]), os.path.realpath(root)) if inside else found["file"]
        return {"file": file, "line": found["line"]}

    def _append(self, variable: str, text: str) -> None:
        if path := self._environment.get(variable):
            try:
                with Path(path).open("a", encoding="utf-8") as file:
                    file.write(text)
            except OSError as error:
                write(self._stream, workflow_command("warning", f"cannot write ${variable}: {error.strerror}"))


def outputs(result: Event) -> dict[str, str]:
    """One line each, so that no value can set another output. None holds a workload's text."""
    values = {
        "outcome": result["outcome"],
        "exit-code": result["exit_code"],
        "release": result["release"],
        "changed": str(result["outcome"] in _CHANGED).lower(),
        "retryable": str(result["retryable"]).lower(),
        "reason": result["reason"],
        "next": result["next"],
    }
    return {name: "" if value is None else inert(str(value)).replace("\n", " ") for name, value in values.items()}
