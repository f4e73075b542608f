"""The kubeconfig's `oidc` auth-provider: an ID token, and the means to refresh it.

The `kubernetes` package asks the issuer without checking its certificate, and follows redirects with the refresh token.
"""

import base64
import json
import tempfile
import threading
import time
from pathlib import Path
from urllib.parse import quote_plus

import yaml

from deployer import web
from deployer.contracts.context import Context
from deployer.documents import read_mapping
from deployer.kube.client.kubeconfig import Connection
from deployer.kube.objects.model import Object, dig, entries

_EXPIRY_MARGIN = 30.0
_refreshing = threading.Lock()  # a refresh token may work only once, and steps run in parallel


def id_token(connection: Connection, context: Context) -> tuple[str, float]:
    """A valid token, and when it expires. New tokens are saved in the kubeconfig, as kubectl saves them."""
    with _refreshing:
        file, content, config = _find(connection)
        for key in ("refresh-token", "client-secret"):
            context.hide(config.get(key) and str(config[key]))
        if _expiry(config.get("id-token")) < time.time() + _EXPIRY_MARGIN:
            config |= _refresh(config)
            _save(file.resolve(), content)
        return config["id-token"], _expiry(config["id-token"])


def _find(connection: Connection) -> tuple[Path, Object, Object]:
    """The file that has the user, its content, and the provider's part of that. Another step may have changed it."""
    for file in connection.files:
        content = read_mapping(file).value
        for user in entries(content, "users"):
            if str(user.get("name")) == connection.user_name:
                return file, content, dig(user, "user", "auth-provider", "config", default={})
    raise ValueError(f"the user `{connection.user_name}` is gone from it")


def _expiry(token: object) -> float:
    try:
        return float(json.loads(base64.urlsafe_b64decode(str(token).split(".")[1] + "=="))["exp"])
    except (ValueError, LookupError, TypeError):
        return 0.0


def _refresh(config: Object) -> Object:
    if missing := [key for key in ("refresh-token", "idp-issuer-url", "client-id") if not config.get(key)]:
        raise ValueError(f"the id-token has expired, and there is no {missing[0]} to refresh it with")
    client, secret = str(config["client-id"]), config.get("client-secret")
    form = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"], "client_id": client}
    with web.Session() as session:
        session.verify = config.get("idp-certificate-authority") or True
        if data := config.get("idp-certificate-authority-data"):
            session.verify = web.ca_file(base64.b64decode(data))
        answer = session.get(f"{config['idp-issuer-url'].rstrip('/')}/.well-known/openid-configuration")
        if answer.status_code == 200:
            url = dig(answer.json(), "token_endpoint", default="")
            answer = session.post(url, form, auth=(quote_plus(client), quote_plus(str(secret))) if secret else None)
            if secret and answer.status_code in (400, 401):  # some issuers take the secret only in the form
                answer = session.post(url, {**form, "client_secret": secret})
    if answer.status_code != 200 or not dig(given := answer.json(), "id_token"):
        said = answer.text[:300] if answer.status_code >= 400 else ""
        raise ValueError(f"{answer.url} answered {answer.status_code} and gave no ID token. Log in again. {said}")
    return {"id-token": given["id_token"], "refresh-token": given.get("refresh_token") or config["refresh-token"]}


def _save(file: Path, content: Object) -> None:
    """Through a file of a new name, since another run may be saving too."""
    with tempfile.NamedTemporaryFile("w", dir=file.parent, delete=False) as new:
        yaml.safe_dump(content, new, sort_keys=False)
    Path(new.name).replace(file)
