"""Running `helm`, pinned to the cluster and the namespace that deployer itself looks at."""

import os
import re
import shutil
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import IO

from deployer import process
from deployer.contracts.context import Context
from deployer.errors import Invalid, LockLost, Problem, Refused, Transient
from deployer.kube.client.kubeconfig import Connection
from deployer.targets.helm.settings import HelmSettings

_SECONDS = 300.0
# With these, Helm would work somewhere else, or as someone else, than the kubeconfig says.
_DIVERTING = ("HELM_KUBEAPISERVER", "HELM_KUBETOKEN", "HELM_KUBEASUSER", "HELM_KUBEASGROUPS", "HELM_KUBECAFILE")
_QUIET = {"HELM_DEBUG": "false", "NO_COLOR": "1"}  # debug output holds the values
_PASSING = re.compile(
    r"connection (reset|refused|lost)|broken pipe|\bEOF$|unexpected EOF|\": EOF|i/o timeout|handshake timeout"
    r"|Client\.Timeout|timeout awaiting|no route to host|network is unreachable|no such host|GOAWAY|stream error"
    r"|server closed idle|transport connection broken|too ?many ?requests|unable to handle the request|etcdserver:"
    r"|an error on the server|unable to return a response|Internal error occurred|request did not complete"
    r"|server is shutting down|cluster unreachable|\b(429|50[0234])\b:? (Too|Internal|Bad|Service|Gateway)"
    r"|failed to download openapi|server API|could not get (server version|apiVersions)"
    r"|the object has been modified",
    re.IGNORECASE | re.MULTILINE,
)
_LASTING = re.compile(r"(calling|admission) webhook|provide credentials|x509:|(parse|execution) error|template: ")


def is_passing(complaint: str) -> bool:
    """The connection or the server failed, which says nothing about the chart."""
    return bool(_PASSING.search(complaint)) and not _LASTING.search(complaint)


def complaint_in(output: str) -> str:
    """Helm's error, without the warnings before it and the advice to debug after it."""
    start = re.search(r"^Error: ", output, re.MULTILINE)
    text = output[start.end() :] if start else output
    return process.tail(text.partition("\nUse --debug flag")[0], 20).strip()[:4000]


def with_helm_defaults(settings: HelmSettings) -> HelmSettings:
    if diverting := [name for name in _DIVERTING if os.environ.get(name)]:
        raise Refused("helm-environment", f"{diverting[0]} is set, but deployer connects by a kubeconfig only")
    if (driver := os.environ.get("HELM_DRIVER", "")) not in ("", "secret", "secrets"):
        raise Refused("helm-environment", f"HELM_DRIVER is {driver}, but deployer reads releases from Secrets only")
    namespace = settings.namespace or os.environ.get("HELM_NAMESPACE")
    context = settings.context or os.environ.get("HELM_KUBECONTEXT")
    return settings.model_copy(update={"namespace": namespace, "context": context})


class Helm:
    """Values go through standard input, so that they are in no argument list and no file."""

    def __init__(self, program: str, context: Context, connection: Connection | None = None) -> None:
        self._name = str(context.sources.path(program)) if os.sep in program else program
        self._context = context
        self._env = dict(_QUIET)
        if connection:
            files = os.pathsep.join(map(str, connection.files)) if connection.context else os.devnull
            self._env |= {"KUBECONFIG": files, "HELM_KUBECONTEXT": connection.context or ""}
            self._env["HELM_NAMESPACE"] = connection.namespace

    @cached_property
    def program(self) -> str:
        if (found := shutil.which(self._name)) is None:
            raise Invalid(Problem(f"there is no program `{self._name}`", hint="Install Helm, or set `binary`"))
        return found

    @cached_property
    def major(self) -> int:
        return int((re.findall(r"v(\d+)\.", self.ask(["version", "--short"])) or ["3"])[0])

    def ask(self, arguments: Sequence[str], stdin: str = "") -> str:
        """The output of a command that changes nothing in the cluster."""

        def attempt() -> str:
            argv, clock = [self.program, *arguments], self._context.clock
            done = process.capture(argv, clock, timeout=_SECONDS, env=self._env, stdin=stdin)
            if done.code is None:
                raise Refused("helm", f"helm {arguments[0]} gave no answer in five minutes", retryable=True)
            if done.code == 0:
                return done.stdout
            complaint = complaint_in(done.stderr) or f"helm {arguments[0]} {process.describe_exit(done.code)}"
            raise Transient(complaint) if done.code < 0 or is_passing(complaint) else Refused("helm", complaint)

        return self._context.retry.read(attempt)

    @contextmanager
    def start(self, arguments: Sequence[str], stdin: str = "") -> Iterator[process.Running]:
        """Helm ends with the block, and with deployer."""
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with process.spawn([self.program, *arguments], None, self._env, **streams) as child:
            threading.Thread(target=_feed, args=(child.stdin, stdin), daemon=True).start()
            try:
                yield process.Running(child, None)
            except LockLost:
                child.kill()  # asked politely, it would write once more
                raise


def _feed(pipe: IO[bytes], text: str) -> None:
    with suppress(OSError), pipe:
        pipe.write(text.encode(errors="replace"))
