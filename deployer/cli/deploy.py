"""The commands of a pipeline."""

from functools import partial
from typing import Any

import click

from deployer.cli import options
from deployer.cli.options import example


@click.command(epilog=example("deployer run plan.yaml --var tag=1.4.2"))
@options.plan
@options.writes
@options.force
@options.dry_run
def run(dry_run: bool, **given: Any) -> None:
    """Deploy a plan: apply, wait, check, promote and prune, or explain and roll back."""
    from deployer.cli.launch import launch
    from deployer.commands.diff import diff
    from deployer.commands.run import run

    if dry_run:
        launch("diff", diff, given)
    launch("run", run, given)


@click.command(epilog=example("deployer promote plan.yaml --release 12"))
@options.plan
@options.writes
@click.option("--release", type=int, metavar="N", help="Refuse unless the canaries belong to this release.")
def promote(release: int | None, **given: Any) -> None:
    """Check the waiting canaries again, and finish their release."""
    from deployer.cli.launch import launch
    from deployer.commands.promote import promote

    launch("promote", partial(promote, release=release), given)


@click.command(
    epilog=example("deployer rollback plan.yaml --to 11", "deployer rollback --target helm --name shop --yes")
)
@options.plan_or_name
@options.writes
@options.yes
@options.dry_run
@click.option("--to", type=click.IntRange(1), metavar="N", help="The release to go back to. Default: undo the last.")
def rollback(to: int | None, dry_run: bool, **given: Any) -> None:
    """Go back to the last good release, or reject waiting canaries."""
    from deployer.cli.launch import launch
    from deployer.commands.rollback import rollback

    launch("rollback", partial(rollback, to=to, dry_run=dry_run), given)


@click.command(epilog=example("deployer diff plan.yaml --var tag=1.4.2 --exit-code"))
@options.plan
@options.allow
@options.force
@click.option("--exit-code", is_flag=True, help="Exit 1 if a run would change something.")
def diff(exit_code: bool, **given: Any) -> None:
    """Preflight a plan, and show what a run would change and prune."""
    from deployer.cli.launch import launch
    from deployer.commands.diff import diff

    launch("diff", partial(diff, exit_code=exit_code), given)


@click.command(epilog=example("deployer validate plan.yaml --var-file production.yaml"))
@options.plan
def validate(**given: Any) -> None:
    """Find every mistake in a plan and its templates, with no server."""
    from deployer.cli.launch import launch
    from deployer.commands.validate import validate

    launch("validate", validate, given)


@click.command(epilog=example("deployer render plan.yaml --var tag=1.4.2 --step web"))
@options.plan
def render(**given: Any) -> None:
    """Print what a run would send, with secrets masked."""
    from deployer.cli.launch import launch
    from deployer.commands.render import render

    launch("render", render, given)


COMMANDS = (run, promote, rollback, diff, validate, render)
