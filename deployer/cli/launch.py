"""From parsed options to the engine, and from its result to the exit code."""

import os
import signal
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import click

from deployer.cli.output import reporter_for
from deployer.clock import Clock
from deployer.engine.execute import Command, execute
from deployer.engine.request import Named, Request
from deployer.plan.variables import Inputs
from deployer.report.events import Reporter
from deployer.report.masking import inert
from deployer.targets.registry import target_names

_CI_COMMIT = ("GITHUB_SHA", "CI_COMMIT_SHA", "GIT_COMMIT", "BUILDKITE_COMMIT")
_ONLY_REPORT = ("validate", "render", "diff", "status", "history", "list")
_NARROWING = ("to", "release", "instances", "limit", "dry_run")


def launch(name: str, command: Command, options: dict[str, Any]) -> NoReturn:
    request, reporter = request_from(_subject(options), options), reporter_for(options)
    request = replace(request, own_flags=_own_flags(name))
    if sys.stdin and sys.stdin.isatty() and sys.stderr and sys.stderr.isatty():
        request = replace(request, ask=partial(_ask, reporter))
    result = execute(name, command, request, reporter, halting_clock())
    # What only reports has failed if the report is lost. The exit code of a deploy stays true to the deploy.
    only_reports = name in _ONLY_REPORT or "--dry-run" in request.own_flags
    sys.exit(2 if reporter.lost_result and only_reports and result.exit_code < 2 else result.exit_code)


def halting_clock() -> Clock:
    clock = Clock()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, lambda received, frame: clock.halt(received))
    return clock


def request_from(plan: Path | Named, options: dict[str, Any]) -> Request:
    return Request(
        plan,
        Inputs(options["variables"], [Path(file) for file in options["var_files"]]),
        steps=options.get("steps", ()),
        allow=frozenset(options.get("allow", ())),
        lock_wait=options.get("lock_wait", 0.0),
        force=options.get("force", False),
        commit=next(filter(None, map(os.environ.get, _CI_COMMIT)), None),
        context=options.get("context"),
        local_state=options.get("local_state", False),
        yes=options.get("yes", False),
    )


def _own_flags(name: str) -> list[str]:
    """A hint that dropped one of these would do more than was asked for."""
    context, words = click.get_current_context(), []
    for option in context.command.params:
        value = context.params.get(option.name or "")
        if option.name in _NARROWING and value is not False and value not in (None, option.default) and name != "diff":
            for item in value if isinstance(value, tuple) else [value]:
                words += [option.opts[0]] if item is True else [option.opts[0], str(item)]
    return words


def _subject(options: dict[str, Any]) -> Path | Named:
    if "plan" not in options:
        return Named(options["target"], "", options["namespace"])
    named = [options.get(key) for key in ("target", "name", "namespace")]
    if options["plan"] is not None and not any(named):
        return Path(options["plan"])
    if options["plan"] is None and named[0] and named[1]:
        return Named(options["target"], options["name"], options["namespace"])
    raise click.UsageError(f"give either a plan, or --name and --target, one of {', '.join(target_names())}")


def _ask(reporter: Reporter, question: str) -> bool:
    reporter.emit("question", None, "")
    click.echo(f"{inert(question)}\nGo ahead? [y/N] ", err=True, nl=False)
    # Unbuffered: a thread that waits in sys.stdin would stop Python from exiting after a signal.
    return os.read(sys.stdin.fileno(), 1024).strip().lower() in (b"y", b"yes")
