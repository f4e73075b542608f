"""Finding the cluster, the user and the namespace, as kubectl does.

The `kubernetes` package takes the last file's current context where kubectl takes the first's: another cluster.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from urllib3.util import Url, parse_url

from deployer.caching import cached_property
from deployer.contracts.context import Sources
from deployer.documents import read_mapping
from deployer.errors import Invalid, Problem, Refused
from deployer.kube.client.proxy import choose_proxy, is_loopback
from deployer.kube.objects.model import Object, dig, entries
from deployer.kube.settings import ClusterSettings

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_AUTHORITY_KEYS = ("certificate-authority", "certificate-authority-data")
_FILE_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


@dataclass(frozen=True)
class Connection:
    cluster: Object  # the kubeconfig's own keys, with absolute paths
    user: Object
    namespace: str
    context: str | None = None  # None: the account of the pod that this runs in
    files: Sequence[Path] = ()
    user_name: str = ""

    @property
    def server(self) -> str:
        server = str(self.cluster["server"]).rstrip("/")
        return server if "://" in server else f"https://{server}"

    @cached_property
    def proxy(self) -> Url | None:
        return choose_proxy(parse_url(self.server), str(self.cluster.get("proxy-url") or ""))

    @property
    def is_private(self) -> bool:
        """Whether what is sent is hidden from the network: by TLS, or because it stays on this machine."""
        return self.server.lower().startswith("https:") or (is_loopback(parse_url(self.server)) and not self.proxy)


def resolve(settings: ClusterSettings, sources: Sources) -> Connection:
    sources.require_known(f"{settings.context} {settings.namespace}")
    if settings.kubeconfig:
        files = [sources.path(settings.kubeconfig)]
    else:
        names = (os.environ.get("KUBECONFIG") or str(Path.home() / ".kube/config")).split(os.pathsep)
        files = [Path(name).absolute() for name in names if name and Path(name).exists()]
    config = _merged(files)
    if name := settings.context or config["current-context"]:
        return _from_context(config, str(name), settings.namespace, files)
    if "KUBERNETES_SERVICE_HOST" in os.environ and (ACCOUNT / "token").exists() and not settings.kubeconfig:
        return _from_account(settings.namespace)
    found = f"{', '.join(map(str, files))} names no current context" if files else "there is no kubeconfig"
    raise Refused("no-cluster", f"{found}. Set KUBECONFIG, or the step's `kubeconfig` and `context`")


def _merged(files: Sequence[Path]) -> Object:
    """The first file that names something wins."""
    config: Object = {"current-context": None, "cluster": {}, "user": {}, "context": {}}
    for file in files:
        content = read_mapping(file).value
        config["current-context"] = config["current-context"] or content.get("current-context")
        for section in ("cluster", "user", "context"):
            for entry in entries(content, f"{section}s"):
                body = entry.get(section)
                config[section].setdefault(str(entry.get("name")), _anchored(body, file.parent))
    return config


def _anchored(body: object, folder: Path) -> Object:
    found = dict(body) if isinstance(body, dict) else {}
    found |= {key: str(folder / str(found[key])) for key in _FILE_KEYS if found.get(key)}
    if os.sep in (command := str(dig(found, "exec", "command", default=""))):
        found["exec"] = {**found["exec"], "command": str(folder / command)}
    return found


def _from_context(config: Object, name: str, namespace: str | None, files: Sequence[Path]) -> Connection:
    if (context := config["context"].get(name)) is None:
        hint = f"It has: {', '.join(config['context']) or 'none'}"
        raise Invalid(Problem(f"the kubeconfig has no context `{name}`", hint=hint))
    cluster = config["cluster"].get(str(context.get("cluster")), {})
    if not cluster.get("server"):
        raise Invalid(f"the kubeconfig has no server for the context `{name}`")
    if cluster.get("insecure-skip-tls-verify") is True and any(cluster.get(key) for key in _AUTHORITY_KEYS):
        message = f"the context `{name}` has both a certificate authority and insecure-skip-tls-verify"
        raise Invalid(Problem(message, hint="Remove one of them from the kubeconfig"))
    user = config["user"].get(user_name := str(context.get("user")), {})
    if not user.get("as") and any(user.get(key) for key in ("as-uid", "as-groups", "as-user-extra")):
        raise Invalid(f"the kubeconfig's user `{user_name}` has as-uid, as-groups or as-user-extra without `as`")
    return Connection(cluster, user, namespace or str(context.get("namespace") or "default"), name, files, user_name)


def _from_account(namespace: str | None) -> Connection:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = {"server": server, "certificate-authority": str(ACCOUNT / "ca.crt")}
    own = ACCOUNT / "namespace"
    namespace = namespace or (own.read_text().strip() if own.exists() else "") or "default"
    return Connection(cluster, {"tokenFile": str(ACCOUNT / "token")}, namespace)
