"""From the options of `watch` to a running poller."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from deployer.cli import launch
from deployer.cli.output import reporter_for
from deployer.gitops.monitor_server import serving
from deployer.gitops.options import Watch
from deployer.gitops.poller import Poller
from deployer.gitops.tags import TagFilter
from deployer.report.events import Reporter
from deployer.report.folder import FolderPerDeploy


def poll(options: dict[str, Any], once: bool, listen: tuple[str, int] | None) -> int:
    reports = options.pop("report")

    def new_reporter() -> Reporter:
        reporter = reporter_for(options)
        if reports:
            reporter.add(FolderPerDeploy(reports))
        return reporter

    watch = Watch(
        url=options["repo"],
        ref=options["ref"] or "HEAD",
        plans=options["plans"],
        request=launch.request_from(Path(), options),
        interval=options["interval"],
        retry=options["retry"],
        require_signed=options["require_signed"] or bool(options["allowed_signers"]),
        allowed_signers=options["allowed_signers"],
        tags=TagFilter(options["tags"], options["pre_releases"]) if options["tags"] else None,
        mend=options["drift"] == "mend",
    )
    poller = Poller(watch, launch.halting_clock(), new_reporter)
    with ExitStack() as stack:
        try:
            if reports:
                reports.mkdir(parents=True, exist_ok=True)
            if listen:
                port = stack.enter_context(serving(poller.monitor, *listen))
                new_reporter().emit("note", None, f"serving /healthz and /metrics on {listen[0]} port {port}")
        except OSError as error:
            raise click.UsageError(f"cannot use {error.filename or '--listen'}: {error.strerror}") from None
        return poller.once() if once else poller.forever()
