"""What keeps the tutorial's output true. integration/tutorial runs the pages themselves."""

import pytest

from testkit import pages
from testkit.harness import ROOT

SHOWN = """\
web release 3: rolled-back in 4s
  cause: pod web-6498f5f59-7xcss crashed 2 times: container web exited 1
  ...
  live: revision 4 (verified), 2026-12-29T16:39:33Z by root@vm
"""
AGAIN = """\
web release 3: rolled-back in 1m 20s
  cause: pod web-57cf677c68-x47w5 crashed 3 times: container web exited 1
  events:
    | BackOff
  live: revision 4 (verified), 2031-01-01T00:00:00Z by ci@runner-7
"""


def test_times_and_ids_may_differ():
    assert pages.matches(SHOWN, AGAIN)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("release 3", "release 2"),
        ("rolled-back", "failed"),
        ("(verified)", "(not verified)"),
        ("  cause", "  warning: one more line\n  cause"),
        ("runner-7\n", "runner-7\none more line\n"),
        (AGAIN, ""),
    ],
)
def test_nothing_else_may_differ(old, new):
    assert not pages.matches(SHOWN, AGAIN.replace(old, new))


def test_the_readmes_output_is_the_tutorials():
    shown = (ROOT / "README.md").read_text().split("```console\n")[1:]
    (command,) = pages.read(f"```console\n{shown[0].partition('```')[0]}```")
    assert len(shown) == 1
    assert command in pages.read((ROOT / "docs/tutorial/helm.md").read_text())
