"""The commands that help to write a plan."""

import shlex
import sys
from pathlib import Path

import click

from deployer.cli.options import context, example


@click.command(epilog=example("deployer init web.nomad.hcl"))
@click.argument("source", required=False, type=click.Path(exists=True, path_type=Path))
@click.option("--plan", default="plan.yaml", show_default=True, type=click.Path(path_type=Path), help="Where to write.")
@click.option("--name", help="The Helm release to adopt, if the chart is installed more than once.")
@click.option("--namespace", help="Look for an installed release only in this namespace.")
@context
def init(source: Path | None, plan: Path, name: str | None, namespace: str | None, context: str | None) -> None:
    """Write a plan for a jobspec, manifest, chart or blueprint; with none, a starter plan."""
    from deployer.commands.init import Place, init
    from deployer.errors import DeployerError, Invalid

    try:
        lines = init(source, plan, Place(name, namespace, context))
    except DeployerError as error:
        click.echo(error.cause, err=True)
        sys.exit(2 if isinstance(error, Invalid) else 3)
    click.echo("\n".join(lines))
    click.echo(f"next: deployer diff {shlex.quote(str(plan))}")


@click.command(epilog=example("deployer schema > plan.schema.json"))
def schema() -> None:
    """Print the JSON Schema of a plan, for editors."""
    import json

    from deployer.plan.json_schema import plan_schema

    click.echo(json.dumps(plan_schema(), indent=2))


@click.command(
    epilog=example(
        "deployer completion bash > ~/.local/share/bash-completion/completions/deployer",
        "deployer completion fish > ~/.config/fish/completions/deployer.fish",
    )
)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that makes a shell complete commands, options and files."""
    from click.shell_completion import shell_complete

    sys.exit(shell_complete(context.find_root().command, {}, "deployer", "_DEPLOYER_COMPLETE", f"{shell}_source"))


COMMANDS = (init, schema, completion)
