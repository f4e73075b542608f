from pathlib import Path

import pytest

from deployer.errors import Invalid
from deployer.plan import budget
from deployer.plan.budget import TooCostly
from deployer.plan.sources import StepSources
from testkit.invoke import invoke

VALUES = {"tag": "1.10", "on": True, "item": {"values": "mine"}, "ports": [80, 443], "text": 'a"${b}\n'}


@pytest.fixture
def render(write):
    def rendered(text, name="file.j2", delimiters="curly"):
        return StepSources(Path("plan.yaml"), VALUES).read(write(text, name), delimiters)

    return rendered


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{{ tag }} {{ on }} {{ ports }} {{ item.values }}\n", "1.10 true [80, 443] mine\n"),
        ("{{ text | json }} {{ text | hcl }} {{ 80 | quote }}", r'"a\"${b}\n" "a\"$\u007bb}\n" "80"'),
        ("{{ tag ~ '-' ~ on }} {{ ports | map('string') }}", '1.10-true ["80", "443"]'),
        ("{% for p in ports if p %}{{ p }}/{{ loop.length }}{{ ',' if not loop.last }}{% endfor %}", "80/2,443/2"),
        (
            "{% for k, v in item.items() %}{{ k }}={{ v }}{% endfor %}{% for _ in [] %}{% else %}!{% endfor %}",
            "values=mine!",
        ),
        ("{% for x in [[1], 2] recursive %}{{ loop(x) if x is sequence else x }}{% endfor %}", "12"),
        ("{% macro m(a) %}<{{ a }}>{% endmacro %}{% set a, b = 1, 2 %}{{ m(a + b) }}", "<3>"),
        ("{{ '%03d' % 7 }} {{ '{:>3}'.format(7) }} {{ ports | join('-') }} {{ 2 ** 10 }}", "007   7 80-443 1024"),
        ("{% filter indent(2) %}a\nb{% endfilter %} {{ nothing | default('d') }} {{ ports | sum }}", "a\n  b d 523"),
    ],
)
def test_rendering(render, template, text):
    assert render(template) == text


def test_only_j2_files_are_rendered_and_square_marks_leave_curly_ones_alone(render):
    assert render("{{ tag }}", "file.yaml") == "{{ tag }}"
    assert render("[[ tag ]] {{ key }}[# note #]", delimiters="square") == "1.10 {{ key }}"


def test_a_large_honest_template_is_within_the_limits(render):
    body = "{% set all.names = all.names + [n] %}name: {{ 'web-%d' % n | int }}-{{ tag | replace('.', '-') }}\n"
    text = render("{% set all = namespace(names=[]) %}{% for n in range(1000) %}" + body + "{% endfor %}")
    assert text.splitlines()[-1] == "name: web-999-1-10"


def test_every_undefined_name_is_reported_with_its_file_and_line(render, write):
    write("a\nb\n{{ prots }}", "parts/ports.j2")
    with pytest.raises(Invalid) as caught:
        render("{{ tga }}\n{{ other | json }}\n{% include 'parts/ports.j2' %}")
    places = [(Path(p.file).name, p.line, p.hint) for p in caught.value.problems]
    assert places == [
        ("file.j2", 1, "Did you mean `tag`?"),
        ("file.j2", 2, "Declare it under `vars` or `secrets`"),
        ("ports.j2", 3, "Did you mean `ports`?"),
    ]


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("{{ tag.__class__.__mro__ }}", "unsafe"),
        ("{{ range.__globals__ }}", "unsafe"),
        ("{{ '{0.__class__}'.format(tag) }}", "unsafe"),
        ("{{ (tag | attr('format'))(1).__class__ }}", "unsafe"),
        ("{{ ports.append(1) }}", "unsafe"),
        ("{% include '../outside.txt' %}", "cannot include"),
        ("{{ tag.upper }}", "call it with"),
        ("{{ tag | uper }}", "Did you mean `upper`"),
        ("{{ .Go }}", "endraw"),
        ("{{ '\\ud800' }}", "surrogates"),
        ("{% include 'file.j2' %}", "limit on depth"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "limit on depth"),
        ("{{ " + "(" * 500 + "1" + ")" * 500 + " }}", "limit on depth"),
    ],
    ids=lambda value: value[:40],
)
def test_what_a_template_may_not_do(render, template, words):
    with pytest.raises(Invalid, match=words):
        render(template)


def repeated(expression, start="'x'"):
    return f"{{% set n = namespace(v={start}) %}}{{% for _ in range(99) %}}{{% set n.v = {expression} %}}{{% endfor %}}"


@pytest.mark.parametrize(
    "template",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(40) }}",
        "{% set big = 'x' * 999999 %}{% for _ in range(999) %}{{ big }}{% endfor %}",
        "{% set kept %}{% for _ in range(9999) %}" + "x" * 99999 + "{% endfor %}{% endset %}",
        repeated("n.v ~ n.v"),
        repeated("n.v + n.v"),
        repeated("[n.v, n.v]", "'x' * 9999"),
        repeated("dict(a=n.v, b=n.v)", "'x' * 9999"),
        repeated("n.v * n.v", "3"),
        "{{ 'x' * 10 ** 12 }}",
        "{{ [[1] * 99999] * 99999 }}",
        "{{ 9 ** (9 ** 9) }}",
        "{{ 'x' | center(10 ** 12) }}",
        "{{ ['x'] | map('center', width=10 ** 12) | list }}",
        "{{ 'x'.ljust(10 ** 12) }}",
        "{{ 'a\\nb' | indent(10 ** 12) }}",
        "{{ [1] | tojson(10 ** 12) }}",
        "{{ '%999999999999d' % 1 }}",
        "{{ '%*d' | format(10 ** 12, 1) }}",
        "{{ '{:>999999999999}'.format(1) }}",
        "{{ '{:{}}'.format(1, 10 ** 12) }}",
        "{{ [1] | batch(10 ** 12, 0) | list }}",
        "{{ 1 | round(-(10 ** 12)) }}",
        "{{ ('x' * 999999) | replace('x', 'y' * 999999) }}",
        "{{ range(99999) | join('y' * 9999999) }}",
        "{{ ('y' * 9999999).join(range(999) | map('string')) }}",
    ],
    ids=lambda template: template[:70],
)
def test_runaways(render, monkeypatch, template):
    monkeypatch.setattr(budget, "MAX_OPERATIONS", 20_000)
    with pytest.raises(TooCostly, match=r"file.j2.*(more text|more often) than the limit"):
        render(template)


def test_slow_work_that_makes_little_text(render, monkeypatch):
    monkeypatch.setattr(budget, "MAX_CPU_SECONDS", 0.05)
    with pytest.raises(TooCostly, match="computes for longer"):
        render("{% set big = 'x' * 9999999 %}{% for _ in range(99999) %}{% if 'y' in big %}{% endif %}{% endfor %}")


def test_a_runaway_in_a_fleet_is_one_mistake(write):
    step = "{ for_each: '{{ range(50) | list }}', command: { run: ['{{ [item] * 10 ** 12 }}'] } }"
    (problem,) = invoke("validate", write(f"name: shop\nsteps: [{step}]")).expect(2).result.problems
    assert (problem.line, "limit" in problem.message) == (2, True)
