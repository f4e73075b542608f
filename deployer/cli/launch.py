"""From parsed options to the engine, and from its result to the exit code."""

import os
import signal
import sys
from pathlib import Path
from typing import Any, NoReturn

import click

from deployer.cli.output import reporter_for
from deployer.clock import Clock
from deployer.engine.execute import Command, execute
from deployer.engine.request import Named, Request
from deployer.plan.variables import Inputs
from deployer.report.masking import inert


def launch(name: str, command: Command, options: dict[str, Any]) -> NoReturn:
    request = request_from(_subject(options), options)
    sys.exit(execute(name, command, request, reporter_for(options), halting_clock()).exit_code)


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
        local_state=options.get("local_state", False),
        yes=options.get("yes", False),
        ask=_ask if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty() else None,
    )


def _subject(options: dict[str, Any]) -> Path | Named:
    named = [options.get(key) for key in ("target", "name", "namespace")]
    if options["plan"] is not None and not any(named):
        return Path(options["plan"])
    if options["plan"] is None and named[0] and named[1]:
        return Named(options["target"], options["name"], options["namespace"])
    raise click.UsageError("give either a plan, or --target and --name")


def _ask(question: str) -> bool:
    click.echo(f"{inert(question)}\nGo ahead? [y/N] ", err=True, nl=False)
    # Unbuffered: a thread that waits in sys.stdin would stop Python from exiting after a signal.
    return os.read(sys.stdin.fileno(), 1024).strip().lower() in (b"y", b"yes")
