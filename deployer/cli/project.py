"""The commands that help to write a plan."""

import shlex
import sys
from pathlib import Path

import click

from deployer.cli.options import example


@click.command(epilog=example("deployer init web.nomad.hcl"))
@click.argument("source", required=False, type=click.Path(exists=True, path_type=Path))
@click.option("--plan", default="plan.yaml", show_default=True, type=click.Path(path_type=Path), help="Where to write.")
def init(source: Path | None, plan: Path) -> None:
    """Write a plan for a jobspec, manifest, chart or blueprint; with none, a starter plan."""
    from deployer.errors import Invalid
    from deployer.plan.starter import write_plan

    try:
        written = write_plan(source, plan)
    except Invalid as error:
        click.echo(error.cause, err=True)
        sys.exit(2)
    click.echo("\n".join(f"wrote {path}" for path in written))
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
