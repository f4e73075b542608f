"""The git poller, and the commands that pause and resume it."""

import sys
from functools import partial
from pathlib import Path, PurePath
from typing import Any

import click

from deployer.cli import options
from deployer.cli.options import example


def _plans(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    for value in values:
        if not value or PurePath(value).is_absolute() or ".." in PurePath(value).parts:
            raise click.BadParameter(f"`{value}` is not a path in the repository, counted from its root")
    return values


def _not_empty(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    if value is not None and (not value.strip() or value.startswith("-")):
        raise click.BadParameter("must not be empty, or start with a dash")
    return value


def _address(context: click.Context, parameter: click.Parameter, value: str | None) -> tuple[str, int] | None:
    if value is None:
        return None
    host, _, port = value.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise click.BadParameter("expected PORT or HOST:PORT")
    return host.strip("[]") or "127.0.0.1", int(port)


@click.command(
    epilog=example(
        "deployer watch deploy/plan.yaml --repo https://git.example.com/shop.git --ref main",
        "deployer watch 'plans/*.yaml' --repo /srv/git/shop.git --ref main --once",
        "deployer watch plan.yaml --repo git@git.example.com:shop.git --tags 'v*' --drift mend",
    )
)
@click.argument("plans", nargs=-1, required=True, metavar="PLAN...", callback=_plans)
@click.option("--repo", required=True, metavar="URL", callback=_not_empty, help="Anything that git can fetch.")
@click.option("--ref", callback=_not_empty, help="A branch, tag or full commit ID. Default: HEAD.")
@click.option("--tags", metavar="GLOB", callback=_not_empty, help="Follow the highest version among these tags.")
@click.option("--pre-releases", is_flag=True, help="With --tags: also follow versions such as v2.0.0-rc.1.")
@click.option(
    "--drift",
    type=click.Choice(["report", "mend"]),
    default="report",
    show_default=True,
    help="What to do about changes made outside deployer.",
)
@click.option(
    "--interval", default="30s", show_default=True, metavar="DURATION", callback=options.duration, help="Between polls."
)
@click.option("--once", is_flag=True, help="Poll once, and exit with the run's code.")
@click.option("--retry", is_flag=True, help="With --once: deploy what is held, or a tag that is refused.")
@options.force
@click.option("--require-signed", is_flag=True, help="Refuse a commit that `git verify-commit` does not accept.")
@click.option(
    "--allowed-signers",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Require a signature by one of the SSH keys in this file.",
)
@click.option(
    "--listen", metavar="[HOST:]PORT", callback=_address, help="Serve /healthz and /metrics. Default host: 127.0.0.1."
)
@options.variables
@options.steps
@options.context
@options.writes
@options.output
@click.option(
    "--report", type=click.Path(file_okay=False, path_type=Path), help="Save each deploy's report below this."
)
def watch(once: bool, listen: tuple[str, int] | None, **given: Any) -> None:
    """Poll a git repository, and deploy each commit that changes a plan.

    PLAN is a path or a glob in the repository, and so is a relative --var-file.
    """
    if (given["retry"] or given["force"]) and not once:
        raise click.UsageError("--retry and --force need --once, or every restart would deploy again")
    if given["interval"] <= 0:
        raise click.BadParameter("must be more than 0", param_hint="--interval")
    if given["ref"] and given["tags"]:
        raise click.UsageError("give either --ref or --tags")
    if given["pre_releases"] and not given["tags"]:
        raise click.UsageError("--pre-releases needs --tags")
    from deployer.cli.poll import poll

    sys.exit(poll(given, once, listen))


_lock_wait = click.option(
    "--lock-wait",
    default="10m",
    show_default=True,
    metavar="DURATION",
    callback=options.duration,
    help="Wait this long for a deploy that is under way.",
)


@click.command(epilog=example("deployer pause plan.yaml --reason 'sale'", "deployer pause --target nomad --name web"))
@options.plan_or_name
@_lock_wait
@click.option("--reason", default="", metavar="TEXT", help="Shown by `status` and by the poller.")
def pause(reason: str, **given: Any) -> None:
    """Keep every poller from deploying or mending a plan, until `resume`."""
    from deployer.cli.launch import launch
    from deployer.commands.pause import pause

    launch("pause", partial(pause, reason=reason), given)


@click.command(epilog=example("deployer resume plan.yaml", "deployer resume --target nomad --name web"))
@options.plan_or_name
@_lock_wait
def resume(**given: Any) -> None:
    """Let pollers deploy a paused plan again."""
    from deployer.cli.launch import launch
    from deployer.commands.pause import resume

    launch("resume", resume, given)


COMMANDS = (watch, pause, resume)
