"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


def duration(context: click.Context, parameter: click.Parameter, value: str | None) -> float:
    if value is None:
        return 0.0
    from deployer.fields import parse_duration

    try:
        return parse_duration(value)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _pairs(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    if any("=" not in value for value in values):
        raise click.BadParameter("expected NAME=VALUE")
    return dict(value.split("=", 1) for value in values)


def _all(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def example(*lines: str) -> str:
    return "\b\nExample:\n" + "\n".join(f"  {line}" for line in lines)


variables = _all(
    click.option("--var", "variables", multiple=True, metavar="NAME=VALUE", callback=_pairs, help="Set a variable."),
    click.option("--var-file", "var_files", multiple=True, type=click.Path(), help="Read variables from YAML or JSON."),
)
output = click.option(
    "--output",
    "-o",
    type=click.Choice(["auto", "plain", "json", "markdown"]),
    default="auto",
    help="auto: a live view on a terminal, else lines. json: an event a line. markdown: for a pull request.",
)
steps = click.option("--step", "steps", multiple=True, metavar="NAME", help="Only this step; may be repeated.")
context = click.option("--context", metavar="NAME", help="The kubeconfig's context, for steps that name none.")
_common = _all(
    variables,
    steps,
    context,
    output,
    click.option("--junit", type=click.Path(dir_okay=False, path_type=Path), help="Write the result as JUnit XML."),
    click.option(
        "--report",
        type=click.Path(file_okay=False, path_type=Path),
        help="Save the result, diff, events, logs and an HTML page.",
    ),
)
plan = _all(click.argument("plan", type=click.Path()), _common)
plan_or_name = _all(
    click.argument("plan", type=click.Path(), required=False),
    click.option("--target", metavar="KIND", help="With no plan: the kind of target, such as nomad."),
    click.option("--name", help="With no plan: the job, workload, release or deployment."),
    click.option("--namespace", help="With no plan: its namespace or tenant."),
    click.option("--local-state", is_flag=True, help="Use this machine's state directory for record and lock."),
    _common,
)
allow = click.option("--allow", multiple=True, metavar="GUARD", help="Waive a guard; may be repeated.")
writes = _all(
    allow,
    click.option("--lock-wait", metavar="DURATION", callback=duration, help="Queue this long for a held lock."),
)
yes = click.option("--yes", "-y", is_flag=True, help="Do not ask.")
dry_run = click.option("--dry-run", is_flag=True, help="Show what would be done, and change nothing.")
force = click.option("--force", is_flag=True, help="Deploy again although nothing changed.")
