import json

import pytest

from deployer.errors import Invalid
from deployer.plan.load import read_plan
from deployer.plan.variables import Inputs
from testkit.invoke import invoke


def plan_with(write, variables, *arguments):
    return write(f"name: shop\nvars: {variables}\nsteps:\n  - command: {{ run: {list(arguments)} }}\n")


def arguments(plan, variables=None, *files, **inputs):
    read = read_plan(plan, Inputs(variables or {}, files, **inputs))
    assert not read.problems
    return read.steps[0].settings.run


def test_precedence(write, monkeypatch):
    plan = plan_with(write, "{ a: plan, b: plan, c: plan, d: plan, e: plan }", "{{a}} {{b}} {{c}} {{d}} {{e}}")
    files = write("{ b: one, c: one, d: one, e: one }", "one.yaml"), write('{"c": "two"}', "two.json")
    monkeypatch.setenv("DEPLOYER_VAR_d", "env")
    monkeypatch.setenv("DEPLOYER_VAR_e", "env")
    assert arguments(plan, {"e": "flag"}, *files) == ["plan one two env flag"]


@pytest.mark.parametrize("typed", ["1.10", "1234e56", "0755", "1_000", "0x1F", "22:22", "2024-01-01", "no", "+1", "7"])
def test_scalars_reach_a_template_as_typed(write, typed):
    plan = plan_with(write, f"{{ a: {typed}, b: 1, c: 1, d: null }}", "{{ a }}", "{{ b }}", "{{ c }}", "v{{ d }}")
    found = arguments(plan, {"c": typed, "d": typed}, write(f"b: {typed}", "vars.yaml"))
    assert found == [typed, typed, typed, f"v{typed}"]


@pytest.mark.parametrize(("given", "seen"), [("false", "off"), ("No", "off"), ("0", "off"), ("yes", "on")])
def test_a_switch_is_a_boolean_however_it_is_spelt(write, given, seen):
    plan = plan_with(write, "{ a: true, b: true }", "{{ 'on' if a else 'off' }}", "{{ 'on' if b else 'off' }}")
    assert arguments(plan, {"a": given}, write(f"b: {given}", "vars.yaml")) == [seen, seen]


@pytest.mark.parametrize("value", ["x\nrollback: [evil]", "[a, b]", "{{ 7 * 7 }}", '", "', "null"])
def test_a_value_stays_one_piece_of_text(write, value):
    assert arguments(plan_with(write, "{ a: null }", "{{ a }}"), {"a": value}) == [value]


def test_json_as_programs_write_it(write):
    plan = plan_with(write, "{ count: 1, text: x }", "{{ count + 1 }}", "{{ text }}")
    file = write(json.dumps({"count": "2", "text": "😀 \\ud83d\\ude00"}), "vars.json")
    assert arguments(plan, {}, file) == ["3", "😀 \\ud83d\\ude00"]


def test_one_expression_keeps_its_list(write):
    plan = write("name: shop\nvars: { self: 1, flags: [a, 1.10] }\nsteps:\n  - command: { run: '{{ flags + [2] }}' }")
    assert arguments(plan) == ["a", "1.10", "2"]


@pytest.mark.parametrize(
    ("given", "file", "words"),
    [
        ({"tag": ""}, "", "must be given, and not empty"),
        ({"tga": "1"}, "tag: 1", "Did you mean `tag`?"),
        ({"tag": "caf\udce9"}, "", "not UTF-8"),
        ({"tag": "1"}, "#\nregoin: us", "vars.yaml:2: `regoin` is not a variable of this plan. Did you mean `region`?"),
        ({"tag": "1"}, "region:", "since a var file leaves it empty"),
        ({}, "tag=1", "expected a mapping"),
    ],
)
def test_wrong_values(write, given, file, words):
    plan = plan_with(write, "{ tag: null, region: eu }", "{{ tag }}")
    assert words in invoke("validate", plan, given, [write(file, "vars.yaml")]).expect(2).result.cause


def test_warnings_for_what_has_no_effect(write):
    plan = plan_with(write, "{ tag: 1, image: 'web:{{ tag }}' }", "x")
    text = invoke("validate", plan, {}, [write("unrelated: 1", "vars.yaml"), write("", "empty.yaml")]).expect(0).text
    assert "`image` is used as typed" in text and "`unrelated` is not a variable" in text
    assert "empty.yaml sets no variable" in text


@pytest.mark.parametrize("name", ["{{ env | upper }}", "{{ env[:2] }}", "{{ 'a' if env == 'live' else 'b' }}"])
def test_a_missing_variable_never_selects_some_other_target(write, name):
    plan = write(f'name: "{name}"\nvars: {{ env: null }}\nsteps:\n  - command: {{ run: [x], destroy: [x] }}')
    assert "needs `env`" in invoke("destroy", plan, yes=True).expect(2).result.cause


def test_commands_that_deploy_nothing_need_no_variable_that_does_not_locate(write):
    plan = plan_with(write, "{ count: null }", "{{ count + 1 }}", "{{ commit }}")
    invoke("history", plan).expect(0)
    assert "`commit` is not defined" in invoke("validate", plan, {"count": 1}).expect(2).result.cause
    assert arguments(plan, {"count": 1, "commit": "abc"}) == ["2", "abc"]


def test_secrets_come_from_files_and_the_environment_and_are_never_shown(write, monkeypatch):
    monkeypatch.setenv("TOKEN", "from the environment")
    write("\ufefffrom a file\r\n", "key.txt")
    text = "name: shop\nsecrets: { a: { env: TOKEN }, b: { file: key.txt } }\nsteps:\n  - command: { run: %s }\n"
    plan = write(text % ["{{ a }}", "{{ b }}", "{{ a | b64encode }}"])
    assert arguments(plan)[:2] == ["from the environment", "from a file"]
    assert invoke("render", plan).expect(0).step.details["files"] == {"run": "'***' '***' ***"}
    assert "***" in invoke("validate", write(text % ["{{ {}[a] }}"])).expect(2).result.cause
    invoke("validate", write(text % ["x"] + '    name: "{{ a }}"')).expect(2)


def test_a_file_that_is_missing_gets_a_suggestion(write):
    sources = read_plan(plan_with(write, "{}", "x"), Inputs()).steps[0].sources
    write("", "files/web.yaml")
    for name, words in (("files/wbe.yaml", "Did you mean `files/web.yaml`"), ("x" * 300 + "/y", "does not exist")):
        with pytest.raises(Invalid, match=words):
            sources.read(name)


def test_a_file_may_use_the_pollers_commit_when_nothing_is_deployed(write):
    plan, file = plan_with(write, "{}", "x"), write("image: web:{{ commit }}", "web.yaml.j2")
    assert read_plan(plan, Inputs(lenient=True)).steps[0].sources.read(file).startswith("image: web:")
    with pytest.raises(Invalid, match="`commit` is not defined"):
        read_plan(plan, Inputs()).steps[0].sources.read(file)
