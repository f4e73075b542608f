import base64
import html
import json
import shlex
from urllib.parse import quote, quote_plus

import pytest

from deployer.quoting import to_hcl, to_json
from deployer.report.masking import Masker, inert

SECRET = "Zq'x\" Zq/+&<${é}\\Zq?>~"


def masked(text, *secrets):
    masker = Masker()
    for secret in secrets:
        masker.hide(secret)
    return masker.text(text)


@pytest.mark.parametrize(
    "encode",
    [
        str,
        repr,
        json.dumps,
        to_json,
        to_hcl,
        quote,
        quote_plus,
        shlex.quote,
        html.escape,
        lambda text: json.dumps(json.dumps(text)),
        lambda text: json.dumps(text).replace("/", "\\/"),
        lambda text: quote(text, safe="").lower().replace("z", "Z"),
        lambda text: repr(text.encode()),
        lambda text: f"{text[:5]}\x1b[31m{text[5:]}",
    ],
)
def test_escaped_forms(encode):
    shown = masked(f"before {encode(SECRET)} after", SECRET)
    assert "Zq" not in shown and shown.startswith("before ") and shown.endswith(" after")


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
@pytest.mark.parametrize("prefix", ["", "u:", "us:", "use:"])
def test_base64_at_every_alignment(encode, prefix):
    shown = masked(encode(f"{prefix}{SECRET}\n".encode()).decode(), SECRET)
    assert "***" in shown and len(shown) <= len(prefix) * 2 + 8


def test_output_that_comes_a_line_at_a_time():
    secret = "-----BEGIN KEY-----\n" + "".join(f"{n:02}" for n in range(60)) + "\n-----END KEY-----\n"
    for line in [*secret.splitlines(), *base64.encodebytes(secret.encode()).decode().splitlines()]:
        assert len(masked(line, secret)) <= 7


def test_secrets_that_overlap_and_one_too_short_to_hide():
    assert masked("x abcd1234wxyz on", "abcd1234", "1234wxyz", "on") == "x *** on"


def test_nested_values():
    masker = Masker()
    masker.hide("hunter2")
    assert masker.value({"a": [("hunter2!", 7, None)]}) == {"a": [["***!", 7, None]]}


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("::add-mask::x\n  ::error::y", ": :add-mask::x\n  : :error::y"),
        ("ok\r::error::x", "ok\\r::error::x"),
        ("a ##[error]b ##vso[task.complete] ##teamcity[x]", "a # #[error]b # #vso[task.complete] # #teamcity[x]"),
        ("\x1b]0;title\x07\x9b2J\u202e", "\\x1b]0;title\\x07\\x9b2J\\u202e"),
        ("tabs\tand ünicode, a::b\r\n", "tabs\tand ünicode, a::b\n"),
    ],
)
def test_inert(text, shown):
    assert inert(text) == shown
