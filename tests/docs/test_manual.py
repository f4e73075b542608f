"""The docs say what the product does."""

import re
import shlex
from pathlib import Path

import pytest

import deployer as package
from deployer import sdk
from deployer.cli import main
from deployer.documents import parse_yaml
from deployer.plan.json_schema import plan_schema
from deployer.state.record import Record
from deployer.state.transitions import Status
from testkit.harness import ROOT
from tests.docs import diagram, reference

PAGES = {str(file.relative_to(ROOT)): file.read_text() for file in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]}


def blocks(language):
    pattern = rf"^```{language}\n(.*?)^```"
    return [block for text in PAGES.values() for block in re.findall(pattern, text, re.MULTILINE | re.DOTALL)]


def anchors(text):
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", text)}


def test_the_reference_is_current():
    assert reference.FILE.read_text() == reference.Page().text(), "run: python -m tests.docs.reference"


def test_the_state_diagram_is_current():
    assert diagram.diagram() in diagram.FILE.read_text(), "run: python -m tests.docs.diagram"


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        file = (ROOT / page).parent / (path or Path(page).name)
        assert file.exists(), path
        assert not anchor or anchor in anchors(file.read_text()), f"{path}#{anchor}"


def test_the_readme_links_to_every_page():
    assert [page for page in PAGES if page != "README.md" and f"({page})" not in PAGES["README.md"]] == []


def test_commands_in_the_docs_are_accepted(deployer, tmp_path):
    (tmp_path / "web.nomad.hcl").touch()
    lines = [line for block in blocks("sh") for line in block.replace("\\\n", "").splitlines()]
    commands = [
        shlex.split(re.split(r" [>|] ", line)[0], comments=True) for line in lines if line.startswith("deployer ")
    ]
    assert len(commands) > 10
    for _, name, *arguments in commands:
        main.commands[name].make_context(name, arguments)


def test_whole_plans_in_the_docs_fit_the_schema():
    from jsonschema import Draft202012Validator

    validator = Draft202012Validator(plan_schema())
    plans = [
        parse_yaml(block, "doc")[0].value
        for block in blocks("yaml")
        if re.match(r"name: .*^steps:", block, re.S | re.M)
    ]
    plans += [parse_yaml(file.read_text(), file.name)[0].value for file in ROOT.glob("plans/*.yaml")]
    ours = [plan for plan in plans if "symlink" not in plan["steps"][0]]
    assert len(ours) > 15
    assert [error.message for plan in ours for error in validator.iter_errors(plan)] == []
    assert not validator.is_valid({"name": "typo", "steps": [{"nomad": {"jobs": "web.hcl"}}]})


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("docs/adding-a-target.md", sdk.__all__),
        ("docs/architecture.md", package.__all__),
        ("docs/commands.md", main.commands),
        ("docs/state.md", [*Record.model_fields, *Status]),
    ],
)
def test_public_names_are_documented(page, names):
    assert [name for name in names if not re.search(rf"`{name}\b", PAGES[page])] == []


def test_the_python_example(deployer, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.chdir(ROOT)
    (example,) = blocks("python")
    exec(example)
    assert capsys.readouterr().out.startswith("deployed 0 [")
