"""Awkward secrets through random chains of template filters: no trace of one may be printed or stored."""

import base64
import json
import random
import re
import sys
import zlib
from contextlib import suppress
from pathlib import Path

import pytest

from deployer.errors import Invalid
from deployer.plan.scope import Scope
from deployer.plan.templates import render_string
from deployer.report.masking import Masker
from testkit.invoke import invoke

AWKWARD = [*"\"'\\$%{}&<>#:=,/+*?@`|~ ", "${", "%{", "{{", "\\n", " #", ": ", "é", "ß", "😀", "\t", "\n"]
LETTERS = "BCDGHJKMQVWXZbcdghjkmqvwxz23456789"
FILTERS = [
    *("X | " + name for name in ["upper", "lower", "title", "capitalize", "reverse", "trim", "string", "pprint"]),
    *("X | " + name for name in ["json", "yaml", "quote", "hcl", "tojson", "b64encode", "urlencode", "e", "striptags"]),
    "X | forceescape",
    "X | indent(2)",
    "X | center(60)",
    "X | wordwrap(12)",
    "X | truncate(20, true, '')",
    "X | replace('\\\\', '/')",
    "X | replace('B', '8')",
    "X | list | join('-')",
    "X | list | sort | join",
    "X | batch(5) | map('join') | join(' ')",
    "{'p': X} | tojson",
    "{'p': X, 'tag': tag} | hcl",
    "[tag, X] | json",
    "{'p': X} | urlencode",
    "{'p': X} | string",
    "'postgres://app:' ~ X ~ '@db'",
    "'%r' % X",
    "'{}!'.format(X)",
    "X[2:]",
    "X[:-3]",
    "X[::2]",
    "X[::-1]",
    "X.swapcase()",
    "X.encode().hex()",
    "X.split() | join('_')",
]
# Prints its input as programs do, and fails, so that the text is also in the evidence and the record.
PROGRAM = "import json, os, sys; v = os.environ['V']; print(v); print(json.dumps(v)); print(repr(v)); sys.exit(1)"


def secret_from(chance):
    words = ["".join(chance.choices(LETTERS, k=chance.randint(4, 7))) for _ in range(5)]
    return "".join(word + "".join(chance.choices(AWKWARD, k=chance.randint(0, 2))) for word in words)


def chain_from(chance):
    expression = "pw"
    for step in chance.choices(FILTERS, k=chance.randint(1, 4)):
        expression = step.replace("X", f"({expression})")
    return expression


def case(seed):
    """A secret, an expression, and what that makes of the secret and of an unrelated one."""
    chance = random.Random(seed)
    while True:
        secret, expression = secret_from(chance), chain_from(chance)
        with suppress(Invalid):
            made = [
                render_string(f"{{{{ {expression} }}}}", Scope({"tag": "1.4", "pw": pw}), False)
                for pw in (secret, re.sub("[A-Za-z0-9]", "y", secret))
            ]
            return secret, expression, *made


def traces(text, secret, made, unrelated):
    """Runs of letters and digits that only the secret explains. Filters that space them out are seen through."""
    found = []
    for squeeze, size in ((lambda t: t, 6), (lambda t: re.sub(r"[- ]", "", t), 8)):
        wanted = {part for source in (secret, made) for part in re.findall(rf"(?=(\w{{{size}}}))", squeeze(source))}
        shown, public = squeeze(text), squeeze(unrelated)
        found += [part for part in wanted if part in shown and part not in public and not part.isdecimal()]
    return found


def stored(folder):
    texts = []
    for file in (file for file in Path(folder).rglob("*") if file.is_file()):
        texts.append(text := file.read_text(errors="replace"))
        with suppress(ValueError, zlib.error):
            texts.append(zlib.decompress(base64.b64decode(text)).decode())
    return "\n".join(texts)


@pytest.mark.parametrize("seed", range(10))
def test_the_masker_learns_whatever_a_template_makes(seed):
    for secret, expression, made, unrelated in map(case, range(1000 + seed * 40, 1040 + seed * 40)):
        masker = Masker()
        masker.hide(secret)
        assert render_string(f"{{{{ {expression} }}}}", Scope({"tag": "1.4"}, {"pw": secret}, masker), False) == made
        shown = "\n".join(
            map(masker.text, (made, json.dumps(made), repr(made), base64.b64encode(made.encode()).decode()))
        )
        assert not traces(shown, secret, made, unrelated), (secret, expression, shown)
        assert masker.text("release 1.4 of shop is healthy") == "release 1.4 of shop is healthy", (secret, expression)


@pytest.mark.parametrize("seed", range(25))
def test_no_command_prints_or_stores_a_trace(write, monkeypatch, seed):
    secret, expression, made, unrelated = case(seed)
    monkeypatch.setenv("PW", secret)
    value = f"{{{{ ({expression}) | string }}}}"

    def plan(file, *steps):
        keys = {"name": "shop", "vars": {"tag": "1.4"}, "secrets": {"pw": {"env": "PW"}}, "steps": steps}
        return write(json.dumps(keys), file)

    good = {"name": "good", "command": {"run": ["echo", value]}}
    bad = {"name": "bad", "command": {"run": [sys.executable, "-S", "-c", PROGRAM], "env": {"V": value}}}
    commands = plan("plan.yaml", good, bad)
    write(
        f"{{apiVersion: v1, kind: ConfigMap, metadata: {{name: c}}, data: {{a: {{{{ ({expression}) | quote }}}} }}}}",
        "c.yaml.j2",
    )
    write(f'job "web" {{\n  meta {{\n    a = [[ ({expression}) | string | hcl ]]\n  }}\n}}\n', "web.hcl.j2")
    files = plan("files.yaml", {"kubernetes": {"manifests": "c.yaml.j2"}}, {"nomad": {"job": "web.hcl.j2"}})
    broken = plan("broken.yaml", {"command": {"run": [f"{{{{ {{}}[{expression}] }}}}"]}})
    runs = [
        invoke("render", files).expect(0),
        invoke("validate", broken).expect(2),
        invoke("diff", commands).expect(0),
        invoke("run", commands),
        invoke("status", commands),
        invoke("history", commands).expect(0),
    ]
    assert runs[3].result.exit_code in (1, 4) and "***" in runs[3].text and "release" in stored("state")
    monkeypatch.delenv("PW")  # what was stored must not need the secret to stay hidden
    runs.append(invoke("history", commands).expect(0))
    everything = "\n".join([*(run.text for run in runs), stored("state")])
    assert not traces(everything, secret, made, unrelated), (secret, expression, everything)
