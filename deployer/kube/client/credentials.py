"""What proves who we are: tokens, client certificates, and the plugins that give them.

The `kubernetes` package keeps private keys in temporary files until it exits, ignores `as`, and goes on as nobody
when a plugin fails.
"""

import base64
import json
import shutil
import ssl
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from deployer import process
from deployer.contracts.context import Context
from deployer.errors import Refused
from deployer.fields import as_text
from deployer.kube.client.kubeconfig import Connection
from deployer.kube.objects.model import Object, dig, entries, moment
from deployer.quoting import to_base64
from deployer.tls import new_context

_PLUGIN_SECONDS = 60.0
_REREAD_SECONDS = 60.0  # the kubelet replaces a pod's token well before it expires
_EXPIRY_MARGIN = 10.0


class Identity(NamedTuple):
    headers: tuple[tuple[str, str], ...]
    tls: ssl.SSLContext
    expires: float


class Credentials:
    def __init__(self, connection: Connection, context: Context) -> None:
        self._connection = connection
        self._context = context
        self._identity: Identity | None = None
        self._lock = threading.Lock()

    def current(self, rejected: Identity | None = None) -> Identity:
        """Fetched again once it has expired, or if the server has `rejected` it."""
        with self._lock:
            if self._identity is None or self._identity is rejected or time.time() >= self._identity.expires:
                try:
                    self._identity = self._fetch()
                except (OSError, ValueError) as error:
                    raise Refused("credentials", f"cannot use the kubeconfig's credentials: {error}") from error
            return self._identity

    def _fetch(self) -> Identity:
        user, expires = self._connection.user, float("inf")
        headers = _impersonation(user)
        if not self._connection.is_private:
            if any(user.get(key) for key in ("token", "tokenFile", "auth-provider", "exec", "username")):
                self._context.warn(f"no credentials are sent to {self._connection.server}, since it is not https")
            return Identity(tuple(headers), new_context(), expires)
        token = user.get("token")
        certificate, key = _content(user, "client-certificate"), _content(user, "client-key")
        if user.get("tokenFile") and (not token or Path(user["tokenFile"]).exists()):
            token, expires = Path(user["tokenFile"]).read_text().strip(), time.time() + _REREAD_SECONDS
        elif user.get("auth-provider") and not token:
            token, expires = self._from_provider()
        elif user.get("exec") and not (token or certificate or user.get("username")):
            given = self._from_plugin(user["exec"])
            token, certificate, key = given.get("token"), given.get("clientCertificateData"), given.get("clientKeyData")
            expires = moment(given.get("expirationTimestamp")) or expires
        for secret in (token, key, user.get("password")):
            self._context.hide(secret and str(secret))
        if token:
            headers.append(("Authorization", f"Bearer {str(token).strip()}"))
        elif user.get("username"):
            headers.append(("Authorization", "Basic " + to_base64(f"{user['username']}:{user.get('password', '')}")))
        return Identity(tuple(headers), self._tls(certificate, key), expires - _EXPIRY_MARGIN)

    def _tls(self, certificate: str | None, key: str | None) -> ssl.SSLContext:
        cluster = self._connection.cluster
        tls = new_context(verify=cluster.get("insecure-skip-tls-verify") is not True)
        if tls.verify_mode == ssl.CERT_NONE:
            self._context.warn("the kubeconfig turns off the check of the server's certificate")
        elif authority := _content(cluster, "certificate-authority"):
            tls.load_verify_locations(cadata=authority.encode("ascii", "ignore").decode())
        else:
            tls.load_default_certs()
        if certificate:
            with tempfile.NamedTemporaryFile("w") as file:  # `ssl` takes a key from nowhere else
                file.write(f"{certificate}\n{key or ''}")
                file.flush()
                tls.load_cert_chain(file.name, password="")
        return tls

    def _from_plugin(self, plugin: Object) -> Object:
        spec: Object = {"interactive": False}
        if dig(plugin, "provideClusterInfo"):
            spec["cluster"] = _cluster_info(self._connection.cluster)
        question = {"apiVersion": dig(plugin, "apiVersion"), "kind": "ExecCredential", "spec": spec}
        env = {str(item.get("name")): as_text(item.get("value", "")) for item in entries(plugin, "env")}
        argv = [as_text(word) for word in (dig(plugin, "command", default=""), *dig(plugin, "args", default=()))]
        if (hint := dig(plugin, "installHint")) and not shutil.which(argv[0], path=env.get("PATH")):
            raise Refused("credentials", f"the credential plugin {argv[0]} is not installed. {hint}")
        env["KUBERNETES_EXEC_INFO"] = json.dumps(question)
        done = process.capture(argv, self._context.clock, timeout=_PLUGIN_SECONDS, env=env)
        if done.code != 0:
            ending = process.describe_exit(done.code) if done.code else "gave no answer in a minute"
            raise Refused("credentials", f"the credential plugin {argv[0]} {ending}: {process.tail(done.stderr, 5)}")
        given: Object = dig(json.loads(done.stdout or "null"), "status", default={})
        if not (dig(given, "token") or dig(given, "clientCertificateData")):
            raise Refused("credentials", f"the credential plugin {argv[0]} gave neither a token nor a certificate")
        return given

    def _from_provider(self) -> tuple[str, float]:
        """The older way, by which the kubeconfig holds a token and the means to refresh it."""
        if dig(self._connection.user, "auth-provider", "name") == "oidc":
            from deployer.kube.client.oidc import id_token

            return id_token(self._connection, self._context)
        from kubernetes import client, config

        files, found = ":".join(map(str, self._connection.files)), client.Configuration()
        try:
            config.load_kube_config(files, self._connection.context, found, persist_config=True)  # type: ignore[no-untyped-call]
        except Exception as error:
            raise Refused("credentials", f"the kubeconfig's auth-provider failed: {error}") from error
        if not (token := found.api_key.get("BearerToken")):
            raise Refused("credentials", "the kubeconfig's auth-provider gave no token. Use an `exec` plugin instead")
        return token.removeprefix("Bearer "), time.time() + _REREAD_SECONDS


def _impersonation(user: Object) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.get("as")), ("Impersonate-Uid", user.get("as-uid"))]
    headers += [("Impersonate-Group", group) for group in dig(user, "as-groups", default=())]
    for key, values in dig(user, "as-user-extra", default={}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values or ()]
    return [(name, as_text(value)) for name, value in headers if value not in (None, "")]


def _content(section: Object, key: str) -> str | None:
    if data := section.get(f"{key}-data"):
        return base64.b64decode(str(data)).decode()
    return Path(section[key]).read_text(encoding="utf-8") if section.get(key) else None


def _cluster_info(cluster: Object) -> Object:
    info = {key: value for key, value in cluster.items() if key not in ("certificate-authority", "extensions")}
    if authority := _content(cluster, "certificate-authority"):
        info["certificate-authority-data"] = to_base64(authority)
    for extension in entries(cluster, "extensions"):
        if extension.get("name") == "client.authentication.k8s.io/exec":
            info["config"] = extension.get("extension")
    return info
