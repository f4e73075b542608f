"""Reading a jobspec offline."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deployer.errors import Invalid
from deployer.plan.sources import StepSources
from deployer.targets.nomad.client.connection import address_of
from deployer.targets.nomad.settings import NomadSettings
from deployer.targets.nomad.spec import hcl, variables
from deployer.targets.nomad.spec.advice import advise
from deployer.targets.nomad.spec.jobspec import read_jobspec

TRICKY = """
# job "comment" {
/* } */
variable "ns" { default = "apps" } // }
locals {
  a = "${ {b = "}"}["b"] } $${ %%{ \\" #"
  c = <<-EOT
    } " EOT {
    EOT
  d = [for x in ["]"] : x if 1 < 2] # ]
  e = 4 / 2
}
job "web" {
  namespace = var.ns
  group "g" { namespace = "not the job's" }
}
"""


def read(tmp_path, text, name="job.hcl", **more):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_jobspec(NomadSettings(job=name, **more), StepSources(tmp_path / "plan.yaml", {"tag": "1.10"}))


@pytest.mark.parametrize("saved", [TRICKY.encode(), b"\xef\xbb\xbf" + TRICKY.replace("\n", "\r\n").encode()])
def test_the_identity_is_found_past_comments_strings_and_heredocs(tmp_path, saved):
    assert read(tmp_path, saved).identity == {"ID": "web", "Namespace": "apps"}
    assert read(tmp_path, saved, variables={"ns": "other"}).identity["Namespace"] == "other"


def test_a_computed_id_is_left_to_nomad(tmp_path):
    assert read(tmp_path, 'job "web" {\n id = "web-${upper("a")}"\n}').identity == {"ID": None}


def test_values_keep_every_line_at_its_number(tmp_path):
    text = read(tmp_path, TRICKY, variables={"ns": "other"}).text
    assert text.splitlines().index('job "web" {') == TRICKY.splitlines().index('job "web" {')


def test_only_square_brackets_are_rendered(tmp_path):
    spec = read(tmp_path, 'job "web" {\n a = "[[ tag ]] {{ env }}"\n}', "job.hcl.j2")
    assert '"1.10 {{ env }}"' in spec.text


@pytest.mark.parametrize(
    ("declaration", "value", "expression"),
    [
        ("type = string", 2, '"2"'),
        ("type = number", "2", "2"),
        ("default = true", "false", "false"),
        ('default = "1"', "1.10", '"1.10"'),
        ("", "0755", '"0755"'),
        ("", 3, "3"),
        ("type = list(string)", '["a", "b"]', '["a", "b"]'),
        ("type = list(string)", ["a"], '["a"]'),
        ("type = string", '["a"]', '"[\\"a\\"]"'),
    ],
)
def test_text_is_read_according_to_the_variables_type(declaration, value, expression):
    (variable,) = hcl.outline(f'variable "v" {{\n{declaration}\n}}')
    assert variables.expression_for(variable, value) == expression


@pytest.mark.parametrize("value", ['[]\n}\njob "x" {', '[file("/etc/passwd")]', '["${file("x")}"]', "1\nb = 2"])
@pytest.mark.parametrize("kind", ["list(string)", "number"])
def test_a_value_stays_a_value(value, kind):
    (variable,) = hcl.outline(f'variable "v" {{\n type = {kind}\n}}')
    assert hcl.literal(variables.expression_for(variable, value)) == value


@pytest.mark.parametrize(
    ("text", "more", "line", "words"),
    [
        ('job "web" {\n a = "open\n}', {}, 2, "string is not closed"),
        ('job "web" {\n group "g" {\n}', {}, 3, "block is not closed"),
        ("", {}, None, "found 0"),
        ('{"Job": {"ID": "x",\n}}', {}, 2, "not valid JSON"),
        ('{"job": {"web": {}}}', {}, None, "ID and TaskGroups"),
        (TRICKY, {"variables": {"nss": "x"}}, None, "Did you mean `ns`"),
        ("a = " + "[" * 5000, {}, 1, "nested deeper"),
    ],
)
def test_mistakes_are_placed(tmp_path, text, more, line, words):
    with pytest.raises(Invalid) as raised:
        read(tmp_path, text, **more)
    (problem,) = raised.value.problems
    assert (problem.line, words in str(problem)) == (line, True)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([*'{}[]()"=#\n\\ a', "${", "<<E\n", "\nE\n", "/*", "*/", "$${"])).map("".join))
def test_any_text_is_outlined_within_itself_or_refused(text):
    try:
        items = hcl.outline(text)
    except hcl.HclError as error:
        assert 1 <= error.line <= text.count("\n") + 1
    else:
        assert all(0 <= item.start < item.end <= len(text) for item in items)


def test_advice_is_given_where_pyhcl_can_read_and_withheld_where_it_cannot():
    spec = 'job "a" {\n group "g" {\n task "t" {\n config {\n image = "web:latest"\n }\n }\n }\n}\n'
    assert "latest" in advise(spec)[0]
    assert advise(spec + "locals {\n a = [for x in y : x]\n}") == []


@pytest.mark.parametrize("groups", ["[{}]", "[7]", '[{"Name": "g"}]', '[{"Name": "g", "Tasks": [{}]}]'])
def test_json_with_a_nameless_group_or_task_is_a_mistake(tmp_path, groups):
    with pytest.raises(Invalid, match="a Name for each group and task"):
        read(tmp_path, f'{{"ID": "web", "TaskGroups": {groups}}}', "job.json")


@pytest.mark.parametrize("address", ["http://me:hunter2@127.0.0.1:port", "me:hunter2@127.0.0.1"])
def test_a_malformed_address_is_named_without_its_password(address):
    with pytest.raises(Invalid, match="the Nomad address `127") as raised:
        address_of(NomadSettings(job="job.hcl", address=address))
    assert "hunter2" not in str(raised.value)
