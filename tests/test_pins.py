"""The pins in requirements/ satisfy setup.cfg, and are what these tests run on. requirements/refresh.sh writes them."""

import configparser
import re
import tomllib
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from testkit.harness import ROOT
from testkit.source import pins

SETUP = configparser.ConfigParser()
SETUP.read(ROOT / "setup.cfg")
RUN = SETUP["options"]["install_requires"].split("\n")[1:]
BUILD = tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]
EXTRAS = {name: text.split("\n")[1:] for name, text in SETUP["options.extras_require"].items()}


def with_dependencies(lines):
    """The names of these packages and of all that they need, going by the installed ones."""
    names, left = set(), [Requirement(line) for line in lines]
    while left:
        wanted = left.pop()
        if (name := canonicalize_name(wanted.name)) not in names:
            names.add(name)
            needs = map(Requirement, metadata.requires(name) or ())
            left += [need for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    return names


@pytest.mark.parametrize(("file", "lines"), [("run.txt", RUN + BUILD), ("test.txt", sum(EXTRAS.values(), RUN))])
def test_every_requirement_is_pinned_to_a_version_that_satisfies_it(file, lines):
    pinned = pins(file)
    for wanted in map(Requirement, lines):
        assert pinned[canonicalize_name(wanted.name)] in wanted.specifier, wanted


def test_users_get_all_that_deployer_needs_and_no_more():
    assert pins("run.txt").keys() == with_dependencies(RUN) | {Requirement(line).name for line in BUILD}


def test_the_tests_run_on_the_pinned_versions():
    installed = {name: metadata.version(name) for name in with_dependencies(RUN + EXTRAS["test"])}
    assert installed.items() <= pins("test.txt").items()
    assert {name: installed[name] for name in with_dependencies(RUN)}.items() <= pins("run.txt").items()


@pytest.mark.parametrize(("file", "hashes"), [("run.txt", r"( +--hash=sha256:[0-9a-f]{64})+"), ("test.txt", "")])
def test_a_pin_is_a_name_and_a_version_with_no_index_or_path(file, hashes):
    text = (ROOT / "requirements" / file).read_text()
    assert "://" not in text and not re.search(r"\s/", text)
    for line in text.replace("\\\n", "").splitlines():
        assert re.fullmatch(rf" *#.*|[a-z0-9-]+==[\w.]+( ; [\w' .<>=!()]+?)?{hashes}", line), line
