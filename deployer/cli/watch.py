"""The command of a git poller."""

import sys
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


def _not_empty(context: click.Context, parameter: click.Parameter, value: str) -> str:
    if not value.strip() or value.startswith("-"):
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
    )
)
@click.argument("plans", nargs=-1, required=True, metavar="PLAN...", callback=_plans)
@click.option("--repo", required=True, metavar="URL", callback=_not_empty, help="Anything that git can fetch.")
@click.option("--ref", default="HEAD", show_default=True, callback=_not_empty, help="A branch, tag or full commit ID.")
@click.option(
    "--interval", default="30s", show_default=True, metavar="DURATION", callback=options.duration, help="Between polls."
)
@click.option("--once", is_flag=True, help="Poll once, and exit with the run's code.")
@click.option("--retry", is_flag=True, help="With --once: deploy an input that is held after a failure or rollback.")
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
    from deployer.cli.launch import poll

    sys.exit(poll(given, once, listen))


COMMANDS = (watch,)
