"""Which formats a command's events are written in."""

import io
import os
import sys
from typing import Any

import click

from deployer.report.events import Reporter, Sink
from deployer.report.streams import JsonLines, MarkdownSummary, PlainProgress, Summary


def reporter_for(options: dict[str, Any]) -> Reporter:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    output = options["output"]
    # Files first: they are complete by the time that anyone reads the result.
    sinks = _files(options)
    if output != "json":
        sinks.append(_progress(output))
    if _on("GITHUB_ACTIONS"):
        from deployer.report.github import GithubResult

        sinks.append(GithubResult(sys.stderr, os.environ))
    closing = JsonLines if output == "json" else MarkdownSummary if output == "markdown" else Summary
    return Reporter([*sinks, closing(sys.stdout)])


def _on(variable: str) -> bool:
    return os.environ.get(variable) == "true"


def _progress(output: str) -> Sink:
    if output != "plain" and (_on("GITHUB_ACTIONS") or _on("GITLAB_CI")):
        from deployer.report.folding import GithubGroups, GitlabSections

        return GithubGroups(sys.stderr) if _on("GITHUB_ACTIONS") else GitlabSections(sys.stderr)
    terminal = sys.stderr and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    if output != "plain" and terminal and not os.environ.get("CI"):
        from deployer.report.live import LiveProgress

        return LiveProgress()
    return PlainProgress(sys.stderr)


def _files(options: dict[str, Any]) -> list[Sink]:
    """Opened now, so that a path which cannot be written stops the command before it changes anything."""
    sinks: list[Sink] = []
    try:
        if options.get("junit"):
            from deployer.report.junit import JunitFile

            sinks.append(JunitFile(options["junit"]))
        if options.get("report"):
            from deployer.report.folder import ReportFolder

            sinks.append(ReportFolder(options["report"]))
    except OSError as error:
        raise click.UsageError(f"cannot write {error.filename or 'the report'}: {error.strerror}") from None
    return sinks
