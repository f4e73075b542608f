"""Releases and stemcells from tarballs on this machine."""

import json

import pytest

from integration.bosh import shop
from integration.bosh.jobs import tarball

pytestmark = pytest.mark.usefixtures("in_process")


def build(project, version, name="shop", fingerprint="a"):
    about = {"name": name, "version": version, "packages": [{"name": name, "fingerprint": fingerprint}]}
    (project.path / "shop.tgz").write_bytes(tarball({"packages/shop.tgz": "code", "release.MF": json.dumps(about)}))


def plan(project, version, url="file://shop.tgz"):
    content = shop.manifest(version)
    content["releases"][0]["url"] = url
    shop.write_plan(project, content=content)
    return content


def test_latest_is_the_files_version_and_a_rollback_needs_no_old_file(project, bosh):
    bosh.director.faults.lose_answers.append("POST /releases")
    plan(project, "latest")
    build(project, "0+dev.1")  # lower than those that the director has
    project.run().expect(0, "deployed")
    project.run().expect(0, "unchanged")
    build(project, "0+dev.2")
    assert "+ upload the release shop/0+dev.2" in project.deployer("diff", "plan.yaml").expect(0).text
    project.run().expect(0, "deployed")
    assert shop.is_serving(bosh, "0+dev.2")
    project.deployer("rollback", "plan.yaml").expect(0)
    assert shop.is_serving(bosh, "0+dev.1") and len(bosh.sent("POST /releases")) == 2

    build(project, "0+dev.2", fingerprint="rebuilt")
    assert project.run().expect(3).result["reason"] == "release-differs"


def test_a_stemcell_and_a_release_that_an_earlier_step_builds(project, bosh):
    bosh.auth = "uaa"
    bosh.after_write = lambda request: bosh.tokens.clear()  # each file is sent again with a new token
    about = {"name": "bosh-warden-ubuntu-jammy", "operating_system": "ubuntu-jammy", "version": "1.200"}
    (project.path / "stemcell.tgz").write_bytes(tarball({"stemcell.MF": json.dumps(about)}))
    build(project, "7")
    content = plan(project, "latest", url="built.tgz")
    content["stemcells"][0] |= {"version": "1.200", "url": f"file://{project.path}/stemcell.tgz"}
    project.write("shop.yml", content)
    builder = {"name": "build", "command": {"run": ["cp", "shop.tgz", "built.tgz"]}}
    project.plan(builder, {"bosh": {"manifest": "shop.yml"}, "wait": shop.NO_WAIT})
    project.run().expect(0, "deployed")
    assert shop.is_serving(bosh, 7) and bosh["shop"].stemcells == {("bosh-warden-ubuntu-jammy", "1.200")}


def test_a_wrong_file_is_named_before_anything_is_sent(project, bosh):
    plan(project, "7")
    assert "shop.tgz does not exist" in project.run().expect(3).text
    build(project, "8")
    assert "holds the release shop/8" in project.run().expect(3).text
    for content in (b"<html>", tarball({"README": "no release"})):
        (project.path / "shop.tgz").write_bytes(content)
        assert project.run().expect(3).result["reason"] == "bad-artifact"
    assert not bosh.sent("POST /releases") and not bosh.director.deployments
