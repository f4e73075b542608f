"""Where secrets come from, which of them a step uses, and what stays readable beside them."""

import json
import sys

import pytest

from deployer.plan.load import read_plan
from deployer.plan.secrets import SecretReader
from deployer.plan.variables import Inputs
from testkit.invoke import invoke

PW = {"pw": {"env": "PW"}}
CONFIG = "apiVersion: v1\nkind: ConfigMap\nmetadata: { name: c }\ndata:\n"
CIPHERTEXT = "ENC[AES256_GCM,data:Zm9v,iv:aXZpdml2aXZpdml2aXZpdml2aXZpdml2,tag:dGFndGFndGFn,type:str]"


@pytest.fixture
def plan(write, monkeypatch):
    monkeypatch.setenv("PW", "hunter2-Xq7")

    def written(*steps, **keys):
        return write(json.dumps({"name": "shop", "secrets": PW, **keys, "steps": steps}))

    return written


def rendered(plan, write, text, **keys):
    write(CONFIG + text, "c.yaml.j2")
    step = invoke("render", plan({"kubernetes": {"manifests": "c.yaml.j2"}}, **keys)).expect(0).step
    return step.details["files"]["c.yaml.j2"].removeprefix(CONFIG)


@pytest.mark.parametrize(
    ("template", "shown"),
    [
        ("  a: postgres://app:{{ pw }}@db/{{ tag }}", "  a: postgres://app:***@db/1.4.0"),
        ("  a: {{ pw | upper | quote }} # {{ tag }}", '  a: "***" # 1.4.0'),
        ("  a: {{ {'user': 'app', 'pw': pw} | json | quote }}", r'  a: "{\"user\": \"app\", \"pw\": \"***\"}"'),
        ("  a: {{ pw[:2] }}\n  b: hu", "  a: ***\n  b: hu"),
        ("  a: {% for c in pw %}{{ c }}.{% endfor %}\n  b: x", "  a: ***\n  b: x"),
        ("  a: {{ pw.split('hunter2-')[1] | lower }}\n  b: {{ tag }}", "  a: ***\n  b: 1.4.0"),
        ("  a: {{ pw[pw.index('hunter2') + 1 :] }}\n  b: {{ tag }}", "  a: ***\n  b: 1.4.0"),
        ("{% if pw.startswith('hunter') %}  a: {{ tag }}{% endif %}\n  b: {{ tag }}", "  ***\n  b: 1.4.0"),
        (
            "{% filter indent(2, true) %}a: {{ pw | reverse }}\nb: plain text{% endfilter %}",
            "  a: ***\n  b: plain text",
        ),
        ("  {% include 'part.j2' %}\n  b: plain text", "  a: ***\n  b: plain text"),
    ],
)
def test_only_what_came_from_the_secret_is_masked(plan, write, template, shown):
    write("a: {{ pw | title | replace('2', 'two') }}", "part.j2")
    assert rendered(plan, write, template, vars={"tag": "1.4.0"}) == shown


def test_a_secret_that_yaml_cuts_short_is_masked_as_it_is_deployed(plan, write, monkeypatch):
    monkeypatch.setenv("PW", "firsthalf #secondhalf")
    write(CONFIG + "  a: {{ pw }}", "c.yaml.j2")
    reader = SecretReader()
    read_plan(plan({"command": {"run": ["x"]}}), Inputs(), reader).steps[0].sources.read("c.yaml.j2")
    assert reader.masker.text("value firsthalf") == "value ***"


def test_a_short_secret_is_masked_as_a_whole_word(plan, monkeypatch):
    monkeypatch.setenv("PW", "k7")
    script = 'echo "pin=$A, $B, $C, pack7"; printf %s "$A" | base64'
    env = {"A": "{{ pw }}", "B": "x{{ pw }}y", "C": "{{ pw | upper }}"}
    ended = invoke("run", plan({"command": {"run": ["sh", "-c", script], "env": env}})).expect(0)
    assert [e["message"] for e in ended.events if e["event"] == "log"] == ["pin=***, ***, ***, pack7", "***"]
    assert "too short" not in ended.text


def test_a_command_gives_a_secret_once_for_each_run(plan, write, tmp_path):
    source = {"command": ["sh", "-c", "echo asked >> asked; echo from-the-{{ env }}-vault"]}
    file = plan(
        {"command": {"run": ["sh", "-c", "echo $A"], "env": {"A": "{{ pw }}"}}},
        secrets={"pw": source},
        vars={"env": "a"},
    )
    assert "from-the" not in invoke("run", file, {"env": "b"}).expect(0).text
    reader = SecretReader()
    for _ in range(2):
        assert read_plan(file, Inputs(), reader).steps[0].settings.env == {"A": "from-the-a-vault"}
    assert (tmp_path / "asked").read_text().split() == ["asked", "asked"]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ({"command": ["sh", "-c", "echo half-a-$0; echo sealed >&2; exit 2", "secret"]}, "`sh` exited 2: sealed"),
        ({"command": ["sleep", "600"], "timeout": "100ms"}, "no answer within its `timeout` of 0.1s"),
        ({"command": ["no-such-manager"]}, "cannot start no-such-manager"),
        ({"command": ["true"]}, "`true` printed nothing"),
        ({"command": [sys.executable, "-c", "import os; os.write(1, bytes([255] * 9))"]}, "not UTF-8"),
    ],
)
def test_a_command_that_gives_none_stops_only_what_needs_it(plan, source, words):
    step = {"command": {"run": ["true"], "destroy": ["true"], "env": {"A": "{{ pw }}"}}}
    file = plan(step, secrets={"pw": source})
    ended = invoke("run", file).expect(2)
    assert words in ended.result.cause and "half-a-secret" not in ended.text
    invoke("history", file).expect(0)


@pytest.mark.parametrize(
    "source", [{"command": "vault read x"}, {"command": ["a"], "env": "B"}, {"env": "PW", "timeout": "1s"}]
)
def test_wrong_sources(plan, source):
    invoke("validate", plan({"command": {"run": ["true"]}}, secrets={"pw": source})).expect(2)


def test_a_marked_var_file_stays_out_of_output_and_the_record(plan, write, tmp_path):
    file = write("# was: old-password\ndb: { user: application, password: s3cr3t-Zz }\n", "ci/prod.secret.yaml")
    step = {"command": {"run": ["sh", "-c", "echo $A"], "env": {"A": "{{ db.password | upper }} {{ tag }}"}}}
    written = plan(step, vars={"db": None, "tag": "1.4"}, secret_files="*.secret.yaml")
    text = invoke("run", written, {}, [file]).expect(0).text + invoke("history", written).expect(0).text
    text += "".join(found.read_text() for found in (tmp_path / "state").rglob("record"))
    assert "*** 1.4" in text and "s3cr3t" not in text.lower() and "application" not in text


@pytest.mark.parametrize(
    ("name", "text", "values"),
    [
        ("v.yaml", "db:\n  pw: 'it''s-Zz'\n  pin: 42\n  tls: true\n", {"db.pw": "it's-Zz", "db.pin": "42"}),
        ("v.json", '{"keys": ["one-Zz", "two-Zz"]}', {"keys.0": "one-Zz", "keys.1": "two-Zz"}),
        ("v.hcl", '# Zz before\npw = "a: \\"Zz"\npin = 42\non = true\n', {"pw": 'a: "Zz', "pin": "42"}),
        ("v.env", "export PW='one-Zz'\nPIN=42\n", {"PW": "one-Zz", "PIN": "42"}),
    ],
)
def test_each_value_of_a_marked_file_is_a_secret(plan, write, name, text, values):
    write(text, name)
    reader, file = SecretReader(), plan({"command": {"run": ["x"]}}, secret_files=[name])
    (step,) = read_plan(file, Inputs(), reader).steps
    assert step.sources.read(name) == text
    assert step.secrets_used == {f"{name}:{key}": value for key, value in values.items()}
    assert "Zz" not in reader.masker.text(text) and "42" not in reader.masker.text(text)
    assert reader.masker.text("42 pods are ready: true") == "42 pods are ready: true"

    def with_stand_ins():
        return read_plan(file, Inputs(stand_ins=True)).steps[0].sources.read(name)

    before = with_stand_ins()
    write(text.replace("Zz", "rotated").replace("42", "43"), name)
    assert with_stand_ins() == before
    write(text.replace("pw", "other").replace("PW", "OTHER").replace("keys", "other"), name)
    assert with_stand_ins() != before


def test_a_misspelt_secret_file_is_a_mistake_and_an_absent_one_is_not(plan, write):
    write("a: 1", "secrets-prod.yaml")
    step = {"command": {"run": ["x"]}}
    ended = invoke("validate", plan(step, secret_files=["secret-prod.yaml"])).expect(2)
    assert "Did you mean `secrets-prod.yaml`" in ended.result.cause
    invoke("validate", plan(step, secret_files=["secrets-prod.yaml", "secrets-prod2.yaml", "other.yaml"])).expect(0)


def test_a_step_uses_the_secrets_that_it_deploys(plan, write, monkeypatch):
    names = ("inline", "file", "login", "check", "unused")
    for name in names:
        monkeypatch.setenv(name, f"value-of-{name}")
    write('job "web" { meta { a = "[[ file | upper ]]" } }', "web.hcl.j2")
    nomad = {"job": "web.hcl.j2", "token": "{{ login }}", "variables": {"a": "{{ inline }}"}}
    checks = [{"command": {"run": ["x"], "env": {"A": "{{ check }}"}}}]
    (step,) = read_plan(
        plan({"nomad": nomad, "checks": checks}, secrets={n: {"env": n} for n in names}), Inputs()
    ).steps
    step.sources.read("web.hcl.j2", "square")
    assert step.secrets_used == {"file": "value-of-file", "inline": "value-of-inline"}


def test_fixed_stand_ins_do_not_move_with_a_secret(plan, write, monkeypatch):
    write("a: {{ pw.split('-')[1] | b64encode }} {{ tag }}", "v.yaml.j2")
    file = plan({"command": {"run": ["x"], "env": {"A": "{{ pw.split('-')[1] }}"}}}, vars={"tag": "1"})

    def loaded(tag):
        read = read_plan(file, Inputs({"tag": tag}, stand_ins=True))
        assert not read.problems
        return read.steps[0].settings.env, read.steps[0].sources.read("v.yaml.j2")

    before = loaded("1")
    monkeypatch.setenv("PW", "rotated-value")
    assert loaded("1") == before != loaded("2")


def test_an_entry_that_holds_a_secret_is_traced_too(plan):
    command = {"run": ["sh", "-c", "echo $A"], "env": {"A": "{{ item.name }} {{ item.pw | reverse }}"}}
    ended = invoke("run", plan({"for_each": [{"name": "eu", "pw": "{{ pw }}"}], "command": command})).expect(0)
    assert [event["message"] for event in ended.events if event["event"] == "log"] == ["eu ***"]
    cause = (
        invoke("validate", plan({"for_each": ["{{ pw | upper }}"], "command": {"run": ["x"]}})).expect(2).result.cause
    )
    assert "cannot be part of a step's name" in cause


def test_a_part_that_is_missing_from_an_entry_is_not_taken_for_a_value(plan, monkeypatch):
    command = {"run": ["true"], "destroy": ["true"], "env": {"A": "{{ item.pw | b64encode }}"}}
    file = plan({"for_each": [{"name": "eu", "pw": "{{ pw }}"}], "command": command})
    invoke("run", file).expect(0)
    monkeypatch.delenv("PW")
    invoke("history", file).expect(0)
    assert "needs `pw`" in invoke("destroy", file, yes=True).text


@pytest.mark.parametrize(
    "step",
    [
        {"command": {"run": ["touch", "ran"], "rollback": ["echo", "--pw={{ pw | upper }}"]}},
        {"command": {"run": ["touch", "ran"]}, "checks": [{"command": ["echo", "{{ pw }}"]}]},
    ],
)
def test_a_secret_managers_secret_is_kept_out_of_argument_lists(plan, tmp_path, step):
    secrets = {"pw": {"command": ["printenv", "PW"]}}
    invoke("run", plan(step, secrets=secrets)).expect(3, reason="secret-in-arguments")
    assert not (tmp_path / "ran").exists()
    invoke("run", plan({**step, "allow": "secret-in-arguments"}, secrets=secrets)).expect(0)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"  a: {CIPHERTEXT}\n", "no `sops` section"),
        (f"  a: {CIPHERTEXT}\nsops:\n  mac: {CIPHERTEXT}\n", "there is no `sops` program"),
        ("{% include 'part.yaml' %}", "cannot be included"),
    ],
)
def test_ciphertext_is_never_deployed(plan, write, monkeypatch, text, words):
    monkeypatch.setenv("PATH", "")
    write(f"a: {CIPHERTEXT}\nsops: {{ mac: x }}\n", "part.yaml")
    write(CONFIG + text, "c.yaml.j2")
    assert words in invoke("validate", plan({"kubernetes": {"manifests": "c.yaml.j2"}})).expect(2).result.cause


def test_what_an_operator_decrypts_in_the_cluster_is_deployed_as_it_is(plan, write):
    head = "apiVersion: isindir.github.com/v1alpha3\nkind: SopsSecret\nmetadata: { name: c }\n"
    write(f"{head}spec:\n  a: {CIPHERTEXT}\nsops:\n  mac: {CIPHERTEXT}\n", "c.yaml")
    assert CIPHERTEXT in invoke("render", plan({"kubernetes": {"manifests": "c.yaml"}})).expect(0).text
