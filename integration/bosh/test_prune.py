"""Deleting releases and stemcells on a director that others use too."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from integration.bosh import shop
from testkit.waiting import eventually

pytestmark = pytest.mark.usefixtures("in_process")


def test_a_release_that_another_pipeline_just_uploaded_is_kept(project, bosh):
    director = bosh.director
    director.add_release("shop", "0")
    director.add_release("billing", "7")
    shop.write_plan(project, prune={"keep": 1})
    director.faults.failing.add("shop/5")
    project.run(version=1).expect(0)
    project.run(version=5).expect(1)
    project.run(version=2).expect(0)
    assert "would prune release shop/1" in project.deployer("diff", "plan.yaml", "--var", "version=3").expect(0).text
    director.faults.lose_answers.append("DELETE /releases")
    assert project.run(version=3).expect(0).step["pruned"] == ["release shop/1"]
    assert director.releases == {"shop": list("02345"), "postgres": ["40"], "billing": ["7"]}
    assert len(bosh.sent("DELETE /releases")) == 1

    bosh.by_hand("POST", "/cleanup", {"config": {"remove_all": True}})  # what the raw command does
    assert director.releases == {"shop": ["3"], "postgres": ["40"], "billing": []}
    assert "release shop/2" in project.deployer("rollback", "plan.yaml").expect(3).text


def test_what_another_plan_may_roll_back_to_is_left_to_that_plan(project, bosh):
    bosh.director.add_stemcell("ubuntu-jammy", "1.200")

    def deploy(name, version, stemcell, keep):
        content = shop.manifest(version, name)
        content["stemcells"][0]["version"] = stemcell
        shop.write_plan(project, content=content, prune={"keep": keep})
        return project.run().expect(0).step["pruned"]

    deploy("staging", "1", "1.100", keep=0)
    deploy("production", "1", "1.100", keep=1)
    assert deploy("production", "2", "1.200", keep=1) == []
    assert deploy("staging", "2", "1.200", keep=0) == []
    bosh.director.add_config("runtime", "default", "releases: [{name: shop, version: '2'}]")
    deploy("staging", "3", "1.200", keep=0)
    pruned = deploy("production", "3", "1.200", keep=0)
    assert pruned == ["release shop/1", "stemcell bosh-warden-ubuntu-jammy/1.100"]
    assert bosh.director.releases["shop"] == list("2345")


def test_nothing_goes_while_another_deploy_has_not_yet_claimed_its_releases(project, bosh):
    shop.write_plan(project)
    for version in (1, 2):
        project.run(version=version).expect(0)
    shop.write_plan(project, prune={"keep": 0})
    bosh.director.faults.pause_at = "Preparing deployment"
    with ThreadPoolExecutor() as pool:
        other = pool.submit(bosh.deploy, shop.manifest("1", "billing"))
        eventually(lambda: "billing" in bosh.director.deployments)
        pruning = project.deployer("prune", "plan.yaml")
        bosh.director.faults.pause_at = None
    assert (pruning.expect(0).step["pruned"], other.result().state) == ([], "done")
    assert "about to begin" in pruning.text
