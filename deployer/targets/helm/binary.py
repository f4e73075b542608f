"""Running `helm`, pinned to the cluster and the namespace that deployer itself looks at."""

import os
import re
import shutil
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from deployer import process
from deployer.caching import cached_property
from deployer.contracts.context import Context
from deployer.errors import Invalid, LockLost, Problem, Refused, Transient
from deployer.kube.client.api import Api
from deployer.targets.helm import api_proxy
from deployer.targets.helm.settings import HelmSettings

# Helm's check against the schemas reads them anew for each object. The server's dry run is quicker, and stricter.
NO_VALIDATION = "--disable-openapi-validation"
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
_LASTING = re.compile(
    r"(calling|admission) webhook|provide credentials|x509:|(parse|execution) error|template: |must not take its token"
)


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


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str]
    stdin: str = ""  # values go here, so that they are in no argument list and no file
    env: Mapping[str, str] = field(default_factory=dict)

    def plus(self, *flags: str) -> "Command":
        return replace(self, arguments=[*self.arguments, *flags])


class Helm:
    def __init__(self, program: str, context: Context, api: Api | None = None) -> None:
        self._name = str(context.sources.path(program)) if os.sep in program else program
        self._context = context
        self._api = api

    @cached_property
    def program(self) -> str:
        if (found := shutil.which(self._name)) is None:
            raise Invalid(Problem(f"there is no program `{self._name}`", hint="Install Helm, or set `binary`"))
        return found

    @cached_property
    def major(self) -> int:
        return int((re.findall(r"v(\d+)\.", self.ask(Command(["version", "--short"]))) or ["3"])[0])

    @property
    def forcing(self) -> list[str]:
        """The flags with which a server-side apply takes fields from other managers."""
        return ["--force-conflicts"] if self.major > 3 else []

    def ask(self, command: Command) -> str:
        """The output of a command that changes nothing in the cluster."""
        arguments = command.arguments

        def attempt() -> str:
            argv, clock = [self.program, *arguments], self._context.clock
            with self._environment(command) as env:
                done = process.capture(argv, clock, timeout=_SECONDS, env=env, stdin=command.stdin)
            if done.code is None:
                raise Refused("helm", f"helm {arguments[0]} gave no answer in five minutes", retryable=True)
            if done.code == 0:
                return done.stdout
            complaint = complaint_in(done.stderr) or f"helm {arguments[0]} {process.describe_exit(done.code)}"
            raise Transient(complaint) if done.code < 0 or is_passing(complaint) else Refused("helm", complaint)

        return self._context.retry.read(attempt)

    @contextmanager
    def start(self, command: Command) -> Iterator[process.Running]:
        """Helm ends with the block, and with deployer."""
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        argv = [self.program, *command.arguments]
        with self._environment(command) as env, process.spawn(argv, None, env, **streams) as child:
            threading.Thread(target=process.feed, args=(child.stdin, command.stdin), daemon=True).start()
            try:
                yield process.Running(child, None)
            except LockLost:
                child.kill()  # asked politely, it would write once more
                raise

    @contextmanager
    def _environment(self, command: Command) -> Iterator[dict[str, str]]:
        env = {**_QUIET, **command.env}
        if self._api is None:
            yield env
            return
        connection = self._api.connection
        files = [str(file) for file in connection.files] if connection.context else [os.devnull]
        env |= {"HELM_NAMESPACE": connection.namespace, "HELM_KUBECONTEXT": connection.context or ""}
        # Without TLS Helm sends no token. A proxy that itself speaks TLS cannot be put behind ours.
        if not connection.server.startswith("https:") or (connection.proxy and connection.proxy.scheme == "https"):
            yield env | {"KUBECONFIG": os.pathsep.join(files)}
            return
        with api_proxy.serving(connection, self._api.open_socket) as first:
            yield env | {"KUBECONFIG": os.pathsep.join([str(first), *files]), "HELM_KUBECONTEXT": api_proxy.CONTEXT}
