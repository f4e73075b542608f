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
    from deployer.commands.status import status

    launch("status", status, given)


@click.command(epilog=example("deployer history plan.yaml"))
@options.plan_or_name
def history(**given: Any) -> None:
    """List the releases of each step, newest first."""
    from deployer.cli.launch import launch
    from deployer.commands.history import history

    launch("history", history, given)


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
    from deployer.commands.recover import recover

    launch("recover", partial(recover, instances=instances, dry_run=dry_run, limit=limit), given)


@click.command(epilog=example("deployer prune plan.yaml --dry-run"))
@options.plan
@options.writes
@options.dry_run
def prune(dry_run: bool, **given: Any) -> None:
    """Remove what the plan owns and no kept release needs."""
    from deployer.cli.launch import launch
    from deployer.commands.prune import prune

    launch("prune", partial(prune, dry_run=dry_run), given)


@click.command(epilog=example("deployer destroy plan.yaml --yes", "deployer destroy --target nomad --name old-web"))
@options.plan_or_name
@options.writes
@options.yes
@options.dry_run
def destroy(dry_run: bool, **given: Any) -> None:
    """Remove everything that the plan deployed, last step first."""
    from deployer.cli.launch import launch
    from deployer.commands.destroy import destroy

    launch("destroy", partial(destroy, dry_run=dry_run), given)


@click.command(epilog=example("deployer unlock plan.yaml --yes"))
@options.plan_or_name
@options.yes
def unlock(**given: Any) -> None:
    """Take the lock from a run that is stuck. A dead run's lock expires by itself."""
    from deployer.cli.launch import launch
    from deployer.commands.unlock import unlock

    launch("unlock", unlock, given)


@click.command("list", epilog=example("deployer list --target helm --namespace shop"))
@click.option("--target", metavar="KIND", required=True, help="The kind of target, such as nomad.")
@click.option("--namespace", help="Only this namespace or tenant.")
@options.context
@options.output
def list_deployed(**given: Any) -> None:
    """List what deployer has deployed on a platform, with no plan."""
    from deployer.cli.launch import launch
    from deployer.commands.list_deployed import list_deployed

    launch("list", list_deployed, {**given, "variables": {}, "var_files": ()})


@click.command(epilog=example("deployer forget plan.yaml --name old-web"))
@options.plan
@options.writes
@click.option("--name", "names", multiple=True, help="Only this job, release or step; may be repeated. Default: all.")
def forget(names: tuple[str, ...], **given: Any) -> None:
    """Stop naming what has left the plan, and leave it running."""
    from deployer.cli.launch import launch
    from deployer.commands.forget import forget

    launch("forget", partial(forget, names=names), given)


COMMANDS = (status, history, list_deployed, recover, prune, destroy, forget, unlock)
