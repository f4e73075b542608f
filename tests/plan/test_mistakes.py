from pathlib import Path

import pytest

from testkit.invoke import invoke


def test_every_mistake_is_reported_at_once_and_nothing_runs(write):
    plan = write("""
        name: shop
        atomc: false
        vars:
          tag: null
          region: eu
          region: us
        secrets:
          token: { evn: TOKEN }
          key: { file: missing.txt }
        steps:
          - name: first
            command: { run: [touch, ran] }
          - name: second
            command:
              rnu: [deploy, "{{ token }}"]
              env: { WHERE: "{{ regoin }}" }
            wait: { timeout: 30 }
            on_failure: [rolback]
            checks:
              - just text
              - htpp: { url: "http://localhost" }
              - tcp: { host: localhost, prot: 80 }
          - name: first
            comand: { run: [x] }
            checks: [{ command: "sh -c x" }]
        """)
    problems = invoke("run", plan).expect(2, "invalid").result.problems
    assert {problem.file for problem in problems} == {"plan.yaml"}
    expected = [
        (2, "Did you mean `atomic`?"),
        (4, "Pass --var tag=VALUE"),
        (6, "appears twice"),
        (8, "Did you mean `env`?"),
        (9, "missing.txt: cannot be read"),
        (15, "Did you mean `run`?"),
        (16, "Did you mean `region`?"),
        (17, "such as 30s"),
        (18, "Did you mean `rollback`?"),
        (20, "a check has exactly one key"),
        (21, "Did you mean `http`?"),
        (22, "Did you mean `port`?"),
        (23, "two steps are named `first`"),
        (24, "Did you mean `command`?"),
        (25, "not a shell string"),
    ]
    assert [problem.line for problem in problems] == [line for line, _ in expected]
    for problem, (_, words) in zip(problems, expected, strict=True):
        assert words in str(problem)
    assert not Path("ran").exists() and not Path("state").exists()


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ("{ command: { run: [x] }, promote: manual }", "no canaries"),
        ("{ command: { run: [x] }, checks: [{ http: { port: web } }] }", "give the check a full address"),
        ("{ command: { run: [x] }, rollback: [y] }", "Indent it under `command`"),
        ("{ command: { run: [x] }, steamcmd: {} }", "a step has one target"),
        ("{ command: { run: [x] }, needs: later }", "not an earlier step"),
        ("{ command: { run: [x] }, allow: newer-chang }", "Did you mean `newer-change`?"),
        ("{ command: { run: [x] }, wait: { timeout: 99999d } }", "longer than the limit"),
        ("{ command: { run: [x], fail_on: 'a{99999999999}' } }", "not a regular expression"),
        ('{ command: { run: [x], cwd: "a\\0b" } }', "NUL"),
        ("{ command: { run: [x], inputs: [a, b] } }", "the input b does not exist"),
        ("{ command: { run: [] } }", "must not be empty"),
        ("{ command: { run: [{{ tag }}] } }", "Put quotes around"),
        ("{ command: { run: [x, !env TAG] } }", "tags are not supported"),
        ("{ name: lonely }", "no target key"),
        ("text", "a step is a mapping"),
    ],
)
def test_mistakes_in_a_step(write, step, words):
    result = invoke("validate", write(f"name: shop\nsteps:\n  - {step}\n")).expect(2).result
    assert words in result.cause
    assert {problem.line for problem in result.problems} == {3}


def test_sections_whose_lines_are_commented_out(write):
    plan = write("name: shop\nvars:\nsecrets:\nsteps:\n  - command: { run: [x] }\n    checks:\n    wait:\n")
    invoke("validate", plan).expect(0)


@pytest.mark.parametrize("command", ["validate", "diff"])
@pytest.mark.parametrize(
    "check",
    [
        "command: [./needed]",
        "http: { url: 'https://localhost', ca_cert: ./needed }",
        "prometheus: { url: 'https://localhost', query: up, min: 1, ca_cert: ./needed }",
    ],
)
def test_a_file_that_a_check_lacks_is_named_before_the_deploy(write, command, check):
    step = f"{{ command: {{ run: [echo] }}, checks: [{{ {check} }}] }}"
    plan = write(f"{{ name: shop, steps: [{step}] }}", "sub/plan.yaml")
    assert "a check needs ./needed" in invoke(command, plan).expect(0).text
    write("", "sub/needed")
    assert "a check needs" not in invoke(command, plan).expect(0).text
