"""The keys of a `command` step."""

from typing import Annotated, Any

from pydantic import BeforeValidator, PositiveInt

from deployer.fields import Command, Duration, Pattern, Settings, Text


class Repair(Settings):
    match: Pattern
    """A regular expression to look for in the output of a failed attempt."""
    run: Command
    """Run once, after which the command gets one more attempt."""


class CommandRetry(Settings):
    attempts: PositiveInt = 1
    """How often the command may run, not counting the attempt that each repair adds."""
    delay: Duration = 2.0
    """Before the second attempt. It doubles each time."""
    max_delay: Duration = 60.0
    """The longest pause between attempts."""
    match: Pattern | None = None
    """Retry only when the output has this. Default: after any failure."""
    repairs: list[Repair] = []
    """Cures for known failures."""


def _attempts(value: Any) -> Any:
    return value if isinstance(value, dict) else {"attempts": value}


class CommandSettings(Settings):
    """Runs any deploy command."""

    run: Command
    """The argument list. No shell reads it."""
    rollback: Command | None = None
    """Undoes `run`. It gets DEPLOYER_PREVIOUS_RELEASE, and that release's variables as DEPLOYER_PREVIOUS_name."""
    destroy: Command | None = None
    """Run by `deployer destroy`."""
    retry: Annotated[CommandRetry, BeforeValidator(_attempts, json_schema_input_type=CommandRetry | int)] = (
        CommandRetry()
    )
    """When to try again; a number is short for `attempts`."""
    timeout: Duration | None = None
    """For one attempt. `wait.timeout` limits its silence, and `wait.deadline` all attempts together."""
    fail_on: Pattern | None = None
    """Output that means failure although the command exits 0."""
    env: dict[str, Text] = {}
    """More environment variables. Pass secrets here, not in `run`."""
    cwd: Text = "."
    """The working directory, relative to the plan."""
    inputs: list[Text] = []
    """Files and folders whose content counts as input, for `when: changed` and `deployer watch`."""
