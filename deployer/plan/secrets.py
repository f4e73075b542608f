"""Getting a plan's secrets: from the environment, a file, a secret manager's command, or SOPS."""

import os
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path

from deployer import process, sops
from deployer.clock import Clock, describe
from deployer.documents import Document, is_utf8, read_text
from deployer.errors import Invalid, Problem, Refused
from deployer.plan.schema import Secret
from deployer.report.masking import Masker
from deployer.unset import Unset


class SecretReader:
    """Lives for one command, and asks each source once, however often the plan is loaded."""

    def __init__(self, masker: Masker | None = None, clock: Clock | None = None) -> None:
        self.masker = masker or Masker()
        self.missing: dict[str, str] = {}  # why a value could not be had, by the name of its stand-in
        self._clock = clock or Clock()
        self._answers: dict[Hashable, str | Invalid] = {}
        self._lock = threading.Lock()

    def decrypt(self, encrypted: sops.Encrypted, *, as_data: bool = True) -> str:
        """With `as_data` a dotenv file comes as JSON, which every reader of variables and values takes."""
        output = "json" if as_data and encrypted.format == "dotenv" else encrypted.format
        return self._once((encrypted.text, output), lambda: sops.decrypt(encrypted, self._clock, output))

    def value_of(self, source: Secret, base: Path) -> str:
        """Raises `Invalid` with the cause when there is none."""
        if command := source.command:
            where = f"`{command[0]}` printed nothing"
            value = self._once((base, *command), lambda: self._run(command, source.timeout, base))
        elif source.file:
            where, path = f"{source.file} is empty", base / os.path.expanduser(source.file)  # noqa: PTH111
            value = read_text(path)
            if encrypted := sops.recognise(value, path):
                value = self.decrypt(encrypted, as_data=False)
            value = value.removesuffix("\n")
        else:
            where, value = f"${source.env} is empty or not set", os.environ.get(source.env or "", "")
            if not is_utf8(value):
                raise Invalid(f"${source.env} is not UTF-8 text")
        if not value:
            raise Invalid(where)
        self.masker.hide(value)
        self.masker.hide_short(value)
        return value

    def _run(self, command: Sequence[str], timeout: float, base: Path) -> str:
        """What it printed on stdout is never quoted, since that may be the secret."""
        try:
            done = process.capture(command, self._clock, timeout=timeout, cwd=base)
        except Refused as error:
            raise Invalid(error.cause) from None
        if done.code is None:
            raise Invalid(f"`{command[0]}` gave no answer within its `timeout` of {describe(timeout)}")
        if done.code != 0:
            self.masker.hide(done.stdout)
            complaint = " ".join(process.tail(done.stderr, 10).split())[:1000]
            ending = f"`{command[0]}` {process.describe_exit(done.code)}"
            raise Invalid(f"{ending}: {complaint}" if complaint else ending)
        if "\ufffd" in done.stdout or "\0" in done.stdout:
            raise Invalid(f"what `{command[0]}` printed is not UTF-8 text")
        return done.stdout.removesuffix("\n").removesuffix("\r")

    def _once(self, key: Hashable, ask: Callable[[], str]) -> str:
        with self._lock:
            if key not in self._answers:
                try:
                    self._answers[key] = ask()
                except Invalid as error:
                    self._answers[key] = error
        if isinstance(answer := self._answers[key], Invalid):
            raise answer
        return answer


def resolve_secrets(
    plan: Document, declared: Mapping[str, Secret | None], base: Path, reader: SecretReader, problems: list[Problem]
) -> dict[str, str]:
    """A source of None could not be read from the plan, which has been reported."""
    values: dict[str, str] = {}
    for name, source in declared.items():
        try:
            values[name] = reader.value_of(source, base) if source else Unset(name)
        except Invalid as error:
            values[name], reader.missing[name] = Unset(name), error.cause
            problems.append(plan.problem(("secrets", name), f"the secret `{name}` has no value: {error.cause}"))
    return values
