"""The keys of a `steamcmd` step."""

from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from deployer.fields import Command, Duration, Settings, Text, Texts

Validation = Literal["never", "repair", "always"]


def scriptable(value: str) -> str:
    """SteamCMD has no known way to escape a quote, and a line break would start another command."""
    if not value.strip():
        raise ValueError("must not be empty")
    if '"' in value or not value.isprintable():
        raise ValueError("SteamCMD cannot be given a value with a double quote, a line break or a control character")
    return value


def _name(value: str) -> str:
    if value.startswith(("-", "+")) or value != value.strip():
        raise ValueError("must not start with - or +, or have spaces around it")
    return value


def _inside(paths: list[str]) -> list[str]:
    for path in map(PurePosixPath, paths):
        if path.is_absolute() or ".." in path.parts or not path.parts:
            raise ValueError("expected paths inside `install_dir`, relative to it")
    return [str(PurePosixPath(path)) for path in paths]


def _validation(value: Any) -> Any:
    return "always" if value is True else "never" if value is False else value


Argument = Annotated[Text, AfterValidator(scriptable)]
Name = Annotated[Argument, AfterValidator(_name)]
Paths = Annotated[Texts, AfterValidator(_inside)]


class SteamcmdSettings(Settings):
    """Installs or updates a Steam app on this machine."""

    app: PositiveInt
    """The app ID of the dedicated server."""
    install_dir: Argument
    """Where it is installed."""
    branch: Name = "public"
    """The branch whose newest build is wanted."""
    branch_password: Argument | None = None
    """For a locked branch."""
    username: Name = "anonymous"
    """The Steam account."""
    password: Argument | None = None
    """The account's password. Without it SteamCMD uses the login that it has cached."""
    guard_code: Argument | None = None
    """A Steam Guard code. It is good for one login, after which SteamCMD's cached login is used."""
    platform: Literal["linux", "windows", "macos"] | None = None
    """Download another platform's build."""
    mod: Name | None = None
    """The GoldSrc mod, for app 90."""
    validation: Annotated[Validation, BeforeValidator(_validation, json_schema_input_type=Validation | bool)] = Field(
        "never", alias="validate"
    )
    """When SteamCMD re-hashes the shipped files, which overwrites edited ones. `repair`: to cure a damaged install."""
    files: Paths = []
    """Files that a whole install has, such as the server's binary."""
    saves: Paths = []
    """Files, folders or patterns that a rollback and `destroy` never touch, even if Steam shipped them."""
    snapshot: bool | None = None
    """Copy the install before each update, so that it can be rolled back. Default: with `stop`, if there is room."""
    stop: Command | None = None
    """Stops the game server before its files change."""
    start: Command | None = None
    """Starts the game server in the background, and returns. What it starts outlives deployer."""
    running: Command | None = None
    """Exits 0 while the game server runs."""
    command_timeout: Duration = 180.0
    """For each of `stop`, `start` and `running`."""
    attempts: PositiveInt = 6
    """How often SteamCMD may fail without getting further."""
    retry_delay: Duration = 1.0
    """The least pause between attempts, up to a minute."""
    executable: Text | None = None
    """The SteamCMD program. Default: `steamcmd` or `steamcmd.sh` on PATH, else /usr/games/steamcmd."""
    home: Text | None = None
    """HOME for SteamCMD, under which it keeps its caches and login. Default: this user's."""
    env: dict[str, Text] = {}
    """More environment variables, for SteamCMD and the server's commands."""

    @model_validator(mode="after")
    def _account(self) -> Self:
        if self.username == "anonymous" and self.password:
            raise ValueError("`password` needs `username`")
        if self.guard_code and not self.password:
            raise ValueError("`guard_code` needs `password`")
        return self
