import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from deployer.documents import parse_yaml
from deployer.quoting import to_hcl, to_json

seeded = settings(max_examples=60, derandomize=True, database=None, deadline=None)
texts = st.text(st.sampled_from("a\"'\\bf${}%#: \n\r\t\b\f\0\x7f\x85\u2028\ufeff😀"), max_size=8)


@seeded
@given(texts)
def test_text_reads_back_the_same_as_json_and_as_yaml(text):
    assert json.loads(to_json(text)) == text
    assert parse_yaml(f"key: {to_json(text)}", "file")[0].value == {"key": text}


@seeded
@given(texts)
@example("$${a} %{ if } \\b\b")
def test_hcl_text_opens_no_interpolation(text):
    quoted = to_hcl(text)
    assert json.loads(quoted) == text
    assert not any(mark in quoted.replace("\\\\", "_") for mark in ("${", "%{", "\\b", "\\f", "\n"))


@pytest.mark.parametrize(("value", "hcl"), [({"a b": [1, True, None]}, '{"a b" = [1, true, null]}'), ("7", '"7"')])
def test_hcl_values(value, hcl):
    assert to_hcl(value) == hcl
