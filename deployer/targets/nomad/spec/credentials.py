"""Passwords that no plan declared. A job that may hold one is not copied to a Variable, which has other readers.

In doubt a value counts as one, which at worst leaves a rollback with only the versions that Nomad has.
"""

import re
from collections.abc import Collection, Mapping

from deployer.documents import KeyPath, leaves
from deployer.targets.nomad.model.job import Job

_WORD = r"(?:pass(?:word|wd|phrase)?|pwd?|secret|token|key|cred(?:ential)?|salt|auth|authorization|dsn)s?"
_NAME = rf"(?:(?<![a-z]){_WORD}|(?:password|passwd|secret|token|apikey)(?![_-]?(?:file|path|url|ttl))[\w-]*)"
_NAMED = re.compile(rf"{_NAME}$", re.IGNORECASE)
_IN_TEXT = re.compile(
    rf"""{_NAME}["']?[ \t]*[=:][ \t]*["']?[^\s"'\0]|--?{_NAME} [^\s\0-]|://[^/@\s]*[^/@\s\0]@|PRIVATE KEY""",
    re.IGNORECASE,
)
_FILLED_IN_LATER = re.compile(r"\{\{.*?\}\}|\$\{.*?\}|\$[A-Z_]+", re.DOTALL)
_PUBLIC_NAME = re.compile(
    r"(image|tag|version|commit|namespace|region|datacenter|domain|host|hostname)s?$", re.IGNORECASE
)
_STRING = re.compile(r'"((?:[^"\\]|\\.)*)"')
_FREE_FORM = {"Env", "Meta", "Config", "Header", "GetterHeaders", "GetterOptions"}
_SHORTEST_UNNAMED = 8


def in_variables(expressions: Mapping[str, str | None], from_outside: Collection[str]) -> bool:
    """`from_outside` are those that a var file or the environment has set, which is where passwords are kept."""

    def is_credential(name: str, expression: str) -> bool:
        texts = [expression] if "<<" in expression else _STRING.findall(expression)
        if _NAMED.search(name):
            return any(texts) or expression.isdecimal()
        is_long = any(len(text) >= _SHORTEST_UNNAMED for text in texts)
        return name in from_outside and is_long and not _PUBLIC_NAME.search(name)

    return any(is_credential(name, expression or "") for name, expression in expressions.items())


def in_job(job: Job) -> bool:
    """What Nomad fills in from Vault, Consul or its Variables is not in the job."""

    def is_credential(path: KeyPath, text: str) -> bool:
        written = _FILLED_IN_LATER.sub("\0", text)
        keys = [key for key in path if isinstance(key, str)]
        is_named = not _FREE_FORM.isdisjoint(keys) and _NAMED.search(keys[-1])
        return bool((is_named and written.strip("\0")) or _IN_TEXT.search(written))

    return any(is_credential(path, value) for path, value in leaves(job) if isinstance(value, str))
