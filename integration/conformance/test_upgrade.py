"""What the first release of deployer stored opens whole, on every target."""

import pytest

from integration.platforms.fixtures import names_with


def test_its_releases_are_unchanged_listed_and_rolled_back(platform):
    project = platform.project
    for version in (1, 2):
        platform.write(version, migration=True)
        project.released("run", "plan.yaml").expect(0, "deployed")
    rollouts = platform.rollouts()

    project.run().expect(0, "unchanged")
    platform.new_machine()
    project.run().expect(0, "unchanged")
    assert (platform.rollouts(), platform.migrations()) == (rollouts, [1, 2])
    for step in project.deployer("history", "plan.yaml").result["steps"]:
        assert [(r["number"], r["status"]) for r in step["details"]["releases"]] == [(2, "deployed"), (1, "deployed")]
    assert project.deployer("rollback", "plan.yaml").expect(0).result["release"] == 3
    platform.assert_settled(1)


@pytest.mark.parametrize("platform", sorted({*names_with("has_canaries")} - {"helm"}), indirect=True)
def test_its_waiting_canaries_are_promoted(platform):
    for version, outcome in ((1, "deployed"), (2, "awaiting-promotion")):
        platform.write(version, manual=True)
        platform.project.released("run", "plan.yaml").expect(0, outcome)
    platform.new_machine()
    platform.project.deployer("promote", "plan.yaml", "--release", "2").expect(0, "deployed")
    platform.assert_settled(2)


@pytest.mark.parametrize("platform", ["steamcmd"], indirect=True)
def test_its_install_is_listed_after_a_run_with_no_update(platform):
    platform.write(1)
    platform.project.released("run", "plan.yaml").expect(0, "deployed")
    platform.project.run().expect(0, "unchanged")
    listed = platform.project.deployer("list", "--target", "steamcmd").step["details"]["deployed"]
    assert [(row["name"], row["release"]) for row in listed] == [(str(platform.steam.folder), 1)]
