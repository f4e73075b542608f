"""A target from another package, whose store is a folder, holds the records of the plan's `command` steps too."""

import runpy

from integration.conformance.conftest import EXAMPLE


def test_another_machine_does_not_repeat_a_migration(open_platform, installed_example):
    site = open_platform(runpy.run_path(f"{EXAMPLE}/symlink_platform.py")["Symlink"])
    site.project.env["PYTHONPATH"] = str(installed_example)
    site.deploy(1, migration=True).expect(0, "deployed")
    site.new_machine()
    site.project.run().expect(0, "unchanged")
    assert site.migrations() == [1]
