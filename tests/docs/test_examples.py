"""Each file in plans/ and templates/ is valid, and some test or plan uses it."""

import re
import shlex

import pytest

from testkit.harness import ROOT

PLANS = sorted(ROOT.glob("plans/*.yaml"))


NEED_NO_PROGRAM = [plan for plan in PLANS if not plan.name.startswith("helm-")]  # integration/helm runs those


@pytest.mark.parametrize("plan", NEED_NO_PROGRAM, ids=lambda plan: plan.name)
def test_an_example_plan_is_valid(deployer, monkeypatch, plan):
    monkeypatch.chdir(plan.parent)
    text = plan.read_text()
    arguments = shlex.split("".join(re.findall(r"^# try: (.*)", text, re.MULTILINE)))
    required = re.findall(r"^  (\w+): null", text, re.MULTILINE)
    arguments = arguments or [f"--var={name}=example" for name in required]
    secrets = dict.fromkeys(re.findall(r"\{ env: (\w+) \}", text), "an-example-secret")
    deployer("validate", plan.name, *arguments, "--output", "json", **secrets).expect(0, "ok")


def test_every_example_is_used():
    """By its own path, by that of a folder that a target reads whole, or by a template beside it."""
    users = [*PLANS, ROOT / "docs/rights.md", *ROOT.glob("integration/**/*.py"), *ROOT.glob("tests/**/*.py")]
    named = {path for file in users for path in re.findall(r"\b(?:templates|plans)/[\w./-]+\w", file.read_text())}
    for template in ROOT.glob("templates/**/*.j2"):
        included = re.findall(r'include "(.+?)"', template.read_text())
        named |= {str(template.with_name(name).relative_to(ROOT)) for name in included}
    folders = {path.removesuffix("/blueprint.yaml") for path in named if path.count("/") > 1}
    files = [file for file in (*ROOT.glob("templates/**/*"), *ROOT.glob("plans/*/**/*")) if file.is_file()]
    paths = [file.relative_to(ROOT) for file in files if "__pycache__" not in file.parts]
    assert [str(p) for p in paths if str(p) not in named and folders.isdisjoint(map(str, p.parents))] == []
