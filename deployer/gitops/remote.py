"""How git reaches a remote: with no prompt, with its token kept out of files, and with each refusal named."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from deployer import process
from deployer.errors import Refused, Unreachable

TOKEN_VARIABLE = "DEPLOYER_GIT_TOKEN"
_WEB = re.compile(r"(https?://)(?:([^/]*)@)?([^/]*)(.*)", re.IGNORECASE | re.DOTALL)
_USER_INFO = re.compile(r"(?<=://)([^/]*)@")
_HELPER = (
    '!f() { test "$1" != get || printf "username=%s\\npassword=%s\\n" '
    '"$DEPLOYER_GIT_USER" "$DEPLOYER_GIT_PASSWORD"; }; f'
)
_NOISE = re.compile(r"\d+% \(\d+/\d+\)|unable to read askpass response|^@+$|^\s*$")
_REFUSALS = (
    ("changed-host-key", r"HOST IDENTIFICATION HAS CHANGED", "its SSH host key is not the one in known_hosts"),
    ("unknown-host-key", r"Host key verification failed", "its SSH host key is not in known_hosts"),
    ("git-login", r"Permission denied \(|Too many authentication failures", "it does not accept this user's SSH keys"),
    ("git-login", r"could not read (Username|Password)", f"it needs a login. Put a token in ${TOKEN_VARIABLE}"),
    ("git-login", r"Authentication failed|returned error: 40[13]", "it does not accept the token or password"),
    (
        "untrusted-certificate",
        r"certificate verification failed|SSL certificate problem|certificate subject name",
        "its certificate is not trusted. $GIT_SSL_CAINFO names another CA",
    ),
)


@dataclass(frozen=True)
class Remote:
    url: str  # without an HTTP login
    secrets: list[str] = field(default_factory=list, repr=False)
    settings: list[tuple[str, str]] = field(default_factory=list, repr=False)
    variables: dict[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def at(cls, address: str) -> "Remote":
        if not (found := _WEB.fullmatch(address)):
            return cls(os.path.abspath(address) if os.path.exists(address) else address)  # noqa: PTH100, PTH110 - a URL is no Path
        scheme, login, host, path = found.groups("")
        server, (user, _, written) = scheme + host, login.partition(":")
        if password := unquote(written) or os.environ.get(TOKEN_VARIABLE, "").strip():
            # The empty value turns off the user's own helpers, which would store it. No other server is told it.
            settings = [(f"credential.{server}.helper", ""), (f"credential.{server}.helper", _HELPER)]
            variables = {"DEPLOYER_GIT_USER": unquote(user) or "x-access-token", "DEPLOYER_GIT_PASSWORD": password}
            return cls(server + path, [written, password], settings, variables)
        # A name alone may be a token. Rewriting adds it to each request, and to no submodule's stored address.
        rewritten = [(f"url.{scheme}{login}@{host}/.insteadOf", f"{server}/")] if login else []
        return cls(server + path, [user, unquote(user)], rewritten)

    @property
    def label(self) -> str:
        return _USER_INFO.sub("", self.url)

    def environment(self) -> dict[str, str]:
        """Settings go by the environment, since other users can read an argument list."""
        env = {"GIT_TERMINAL_PROMPT": "0", **self.variables}
        if "SSH_ASKPASS_REQUIRE" not in os.environ:  # or ssh would wait for an answer on the terminal
            env |= {"SSH_ASKPASS": "false", "SSH_ASKPASS_REQUIRE": "force"}
        count = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
        for key, value in (("remote.origin.url", self.url), *self.settings):
            env |= {f"GIT_CONFIG_KEY_{count}": key, f"GIT_CONFIG_VALUE_{count}": value}
            count += 1
        return {**env, "GIT_CONFIG_COUNT": str(count)}

    def refusal(self, output: str) -> Refused:
        said = process.tail("\n".join(line for line in output.splitlines() if not _NOISE.search(line)), 8)
        for reason, pattern, meaning in _REFUSALS:
            if re.search(pattern, output):
                return Refused(reason, f"cannot read {self.label}: {meaning}\n{said}")
        return Unreachable(f"cannot read {self.label}: {said}")
