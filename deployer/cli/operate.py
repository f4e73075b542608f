"""The commands of an operator."""

from functools import partial
from typing import Any

import click

from deployer.cli import options
from deployer.cli.options import example


@click.command(epilog=example("deployer status plan.yaml", "deployer status --target nomad --name web"))
@options.plan_or_name
def status(**given: Any) -> None:
    """Show what is live and whether it is healthy. Exits 4 if not."""
    from deployer.cli.launch import launch
    from deployer.engine import inspection

    launch("status", inspection.status, given)


@click.command(epilog=example("deployer history plan.yaml"))
@options.plan_or_name
def history(**given: Any) -> None:
    """List the releases of each step, newest first."""
    from deployer.cli.launch import launch
    from deployer.engine import inspection

    launch("history", inspection.history, given)


@click.command(epilog=example("deployer recover plan.yaml --dry-run", "deployer recover --target bosh --name cf"))
@options.plan_or_name
@options.writes
@options.yes
@options.dry_run
@click.option("--instance", "instances", multiple=True, metavar="ID", help="Recreate this one; may be repeated.")
@click.option("--limit", type=click.IntRange(1), default=3, show_default=True, help="The most to recreate.")
def recover(instances: tuple[str, ...], dry_run: bool, limit: int, **given: Any) -> None:
    """Recreate sick instances, and clear up after an interrupted run."""
    from deployer.cli.launch import launch
    from deployer.engine.recover import recover

    launch("recover", partial(recover, instances=instances, dry_run=dry_run, limit=limit), given)


@click.command(epilog=example("deployer prune plan.yaml --dry-run"))
@options.plan
@options.writes
@options.dry_run
def prune(dry_run: bool, **given: Any) -> None:
    """Remove what the plan owns and no kept release needs."""
    from deployer.cli.launch import launch
    from deployer.engine import upkeep

    launch("prune", partial(upkeep.prune, dry_run=dry_run), given)


@click.command(epilog=example("deployer destroy plan.yaml --yes"))
@options.plan
@options.writes
@options.yes
@options.dry_run
def destroy(dry_run: bool, **given: Any) -> None:
    """Remove everything that the plan deployed, last step first."""
    from deployer.cli.launch import launch
    from deployer.engine import upkeep

    launch("destroy", partial(upkeep.destroy, dry_run=dry_run), given)


@click.command(epilog=example("deployer unlock plan.yaml --yes"))
@options.plan_or_name
@options.yes
def unlock(**given: Any) -> None:
    """Take the lock from a run that is stuck. A dead run's lock expires by itself."""
    from deployer.cli.launch import launch
    from deployer.engine import upkeep

    launch("unlock", upkeep.unlock, given)


COMMANDS = (status, history, recover, prune, destroy, unlock)
