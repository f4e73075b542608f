"""No plan makes `validate` crash: it is accepted, or refused with exit 2."""

import copy
import json
import os
from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from testkit.invoke import invoke

seeded = settings(
    max_examples=int(os.environ.get("PLAN_EXAMPLES", "80")),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
PLAN = {
    "name": "shop-{{ tag }}",
    "vars": {"tag": "1", "zones": ["a", "b"]},
    "secrets": {"token": {"file": "token.txt"}},
    "atomic": True,
    "steps": [
        {
            "name": "first",
            "command": {"run": ["x"], "env": {"T": "{{ token }}"}, "inputs": ["token.txt"], "cwd": ".", "retry": 2},
            "wait": {"timeout": "1m", "restarts": 1},
            "checks": [{"http": {"url": "http://localhost", "status": 200}}, {"tcp": "localhost:80"}],
            "on_failure": ["rollback"],
            "allow": [],
        },
        {
            "steamcmd": {"app": 740, "install_dir": "{{ item }}", "files": ["a"], "validate": False},
            "for_each": "{{ zones }}",
            "waves": [1, "50%"],
            "needs": ["first"],
            "prune": {"keep": 1},
        },
    ],
}
AWKWARD = [
    "",
    "{{",
    "{{ zones }}",
    "{{ x.y }}",
    "{{ {(1, 2): 3} }}",
    "{{ 1e999 }}",
    "\0",
    "²",
    "9" * 5000,
    "~x/",
    "{{ tag }}",
]
scalars = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(AWKWARD) | st.text("a{}%: \n", max_size=6)
)
keys = st.sampled_from(["name", "run", "port", "env", "<<", "", "self", "command"])
values = st.recursive(scalars, lambda v: st.lists(v, max_size=2) | st.dictionaries(keys, v, max_size=2), max_leaves=4)
SYNTAX = [b"\t", b"&a ", b"*a", b"<<: ", b"? ", b"!", b"\n---\n", b"\xff", b"\x00", b"\x1b", b"[", b"'", b"{%", b"\\"]


def places(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [place for key, child in children for place in [(*path, key), *places(child, (*path, key))]]


def accepted_or_refused(write, content):
    write("a secret", "token.txt")
    Path("plan.yaml").write_bytes(content)
    result = invoke("validate", Path("plan.yaml")).result
    assert result.exit_code in (0, 2), result.cause
    return result.exit_code


def test_the_plan_that_is_spoilt_below_is_valid(write):
    assert accepted_or_refused(write, json.dumps(PLAN).encode()) == 0


@seeded
@given(st.sampled_from(places(PLAN)), values)
def test_any_value_in_any_place(write, place, value):
    plan = parent = copy.deepcopy(PLAN)
    for key in place[:-1]:
        parent = parent[key]
    parent[place[-1]] = value
    accepted_or_refused(write, json.dumps(plan).encode())


@seeded
@given(st.integers(0, 1200), st.integers(0, 5), st.sampled_from(SYNTAX) | st.binary(max_size=3))
def test_any_damage_to_the_text(write, at, cut, inserted):
    text = json.dumps(PLAN, indent=1).encode()
    accepted_or_refused(write, text[:at] + inserted + text[at + cut :])
