"""Arguments in, exit code out. Only click is imported until a command runs, so that help is quick."""

import gc

import click

from deployer.cli import deploy, operate, project, watch
from deployer.cli.options import example


@click.group(
    context_settings={"help_option_names": ["-h", "--help"]},
    name="deployer",
    epilog=example("deployer init web.nomad.hcl", "deployer run plan.yaml"),
)
@click.version_option(package_name="deployer-plans")
def main() -> None:
    """Guarded deploys: the new version ends up live and healthy, or the old one does and you learn why.

    \b
    Exit codes: 0 done, 1 failed and undone, 2 invalid, 3 refused,
    4 needs attention, 130 or 143 interrupted.
    """
    # A command makes few cycles and many long-lived objects, so collecting often only costs time.
    gc.set_threshold(100_000, 5, 10)


for _command in (*deploy.COMMANDS, *operate.COMMANDS, *project.COMMANDS, *watch.COMMANDS):
    main.add_command(_command)
