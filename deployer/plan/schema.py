"""The keys of a plan. A step's target key, and each check, bring a schema of their own."""

import math
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from deployer.contracts.context import Delimiters, Wait
from deployer.fields import Command, Duration, Settings, Text, Texts, one_or_many

MAX_STEPS = 2000


def _name(value: str) -> str:
    if not value.strip() or len(value) > 200 or not value.isprintable():
        raise ValueError("expected a name of 1 to 200 printable characters")
    return value


def _wave(value: str) -> str:
    amount = value.removesuffix("%")
    if not amount.isdecimal() or int(amount) < 1 or (value.endswith("%") and int(amount) > 100):
        raise ValueError("expected a count such as 2, or a share such as 25%")
    return value


def _prune(value: Any) -> Any:
    return {} if value is True else None if value is False else value


def _web_address(value: str) -> str:
    if not value.lower().startswith(("http://", "https://")) or not urlsplit(value).hostname:
        raise ValueError("expected a URL that starts with http:// or https://")
    return value


def _webhooks(value: Any) -> Any:
    return [{"url": entry} if isinstance(entry, str) else entry for entry in one_or_many(value)]


Name = Annotated[Text, AfterValidator(_name)]
Remedy = Literal["recreate", "rollback"]
Occasion = Literal["start", "result", "success", "failure"]


class Secret(Settings):
    env: Text | None = None
    """The environment variable that holds it."""
    file: Text | None = None
    """The file that holds it. A final line break is dropped."""
    command: Command | None = None
    """A command that prints it, run in the plan's folder. A final line break is dropped."""
    timeout: Duration = 30.0
    """How long the command may take."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(source is not None for source in (self.env, self.file, self.command)) != 1:
            raise ValueError("give either `env` or `file` or `command`")
        if "timeout" in self.model_fields_set and self.command is None:
            raise ValueError("`timeout` needs `command`")
        return self


class Prune(Settings):
    keep: NonNegativeInt = 3
    """Earlier good releases that stay ready for rollback."""


class Webhook(Settings):
    url: Annotated[Text, AfterValidator(_web_address)]
    """Gets a POST with a JSON body. Keep it in `secrets`."""
    format: Literal["json", "slack"] = "json"
    """`json` is the event with all its fields; `slack` suits an incoming webhook."""
    events: Annotated[
        list[Occasion], BeforeValidator(one_or_many, json_schema_input_type=list[Occasion] | Occasion)
    ] = ["start", "result"]
    """When to send. `success` and `failure` are the results with and without exit code 0."""
    headers: dict[str, Text] = {}
    """Request headers."""


class StepOptions(Settings):
    name: Name | None = None
    """Unique in the plan. Default: the target key."""
    wait: Wait = Wait()
    """How long to wait, and what to forgive."""
    checks: list[dict[str, Any]] = []
    """Run on healthy canaries, and again when the rollout is complete."""
    promote: Literal["auto", "manual"] = "auto"
    """`manual` stops at healthy canaries, for `deployer promote`."""
    prune: Annotated[Prune | None, BeforeValidator(_prune, json_schema_input_type=Prune | bool)] = Prune()
    """What to keep of earlier releases; `false` removes nothing."""
    on_failure: Annotated[list[Remedy], BeforeValidator(one_or_many, json_schema_input_type=list[Remedy] | Remedy)] = [
        "rollback"
    ]
    """Tried in order. `[]` touches nothing."""
    allow: Texts = []
    """Guards to waive, by name."""
    when: Literal["changed", "always"] | None = None
    """When work that runs to completion is run. Default: `always` for a command, else `changed`."""
    delimiters: Delimiters | None = None
    """For .j2 files: `curly` is `{{ }}`, `square` is `[[ ]]`. Default: square for Nomad, else curly."""
    needs: Texts | None = None
    """Earlier steps that must be healthy first. Default: all earlier steps."""
    for_each: list[Any] | dict[str, Any] | None = None
    """Makes a step for each entry, which templates see as `item`."""
    waves: list[Annotated[Text, AfterValidator(_wave)]] = []
    """How many of the entries have been deployed after each wave, such as `[1, 25%, 100%]`."""
    bake: Duration = 0.0
    """How long a wave must stay healthy before the next starts. Its checks then run again."""
    parallel: PositiveInt | None = None
    """How many of the entries are deployed at once. Default: the plan's `parallel`."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if "rollback" in self.on_failure[:-1] or len(set(self.on_failure)) < len(self.on_failure):
            raise ValueError("`on_failure` names each remedy once, and `rollback` last")
        if self.for_each is None and (self.waves or self.parallel):
            raise ValueError("`waves` and `parallel` need `for_each`")
        if self.bake and not self.waves:
            raise ValueError("`bake` needs `waves`; for a single step use `wait.stable_for`")
        return self

    def wave_ends(self, total: int) -> list[int]:
        """How many entries are done after each wave. The last wave takes whatever is left."""
        sizes = (math.ceil(total * int(w[:-1]) / 100) if w.endswith("%") else int(w) for w in self.waves)
        return sorted({*(min(size, total) for size in sizes), total})


class PlanFile(Settings):
    name: Name
    """The owner of what the plan deploys. May use variables."""
    vars: dict[str, Any] = {}
    """Variables and their defaults; `null` means that it must be given."""
    secrets: dict[str, Secret] = {}
    """Used like variables, and masked everywhere."""
    secret_files: Texts = []
    """Values files, manifests and var files whose values are all secrets, by name or by a pattern such as `*.env`."""
    steps: list[Any] = Field(min_length=1)
    """Run in order. Each has exactly one target key."""
    atomic: bool = True
    """When a step fails, roll back the earlier steps of this run too."""
    state: Literal["target", "local"] = "target"
    """Where records and locks are kept: in the target, or in this machine's state directory."""
    parallel: PositiveInt = 16
    """How many steps may run at once, where `needs` or `for_each` let them."""
    notify: Annotated[
        list[Webhook], BeforeValidator(_webhooks, json_schema_input_type=list[Webhook | str] | Webhook | str)
    ] = []
    """Webhooks to call when run, promote or rollback starts and ends. A failed call is only a warning."""
