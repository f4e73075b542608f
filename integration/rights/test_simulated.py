"""The rights for BOSH and Cloudify, on simulators whose rules are written from the servers' source."""

import re

import pytest
import yaml

from integration.bosh import shop as bosh_shop
from integration.bosh.simulator import READER, TEAM
from integration.cloudify.simulator.state import ApiError
from integration.rights.accounts import TEMPLATES

pytestmark = pytest.mark.usefixtures("in_process")
# The simulated director's login that has each scope.
LOGINS = {"bosh.teams.((deployer_team)).admin": TEAM, "bosh.read": READER}
# What a manager calls a request, where that is not RESOURCE_VERB.
PERMISSIONS = {
    "GET version": "version_get",
    "PUT blueprints/": "blueprint_upload",
    "GET blueprints/.*/archive": "blueprint_download",
    "POST executions$": "execution_start",
    "POST executions/": "execution_cancel",
}
# For a changed script, a timeout, and instances that are stuck.
RARE = {
    "blueprint_download",
    "execution_cancel",
    "execution_get",
    "node_list",
    "node_instance_get",
    "node_instance_update",
}


def test_a_bosh_team_deploys_and_a_reader_looks(project, bosh):
    operations = yaml.safe_load((TEMPLATES / "bosh/clients.yml").read_text())
    deployer, reader = (LOGINS[one["value"]["authorities"]] for one in operations if "/clients/" in one["path"])
    bosh.auth, project.env["BOSH_CLIENT"] = "uaa", deployer
    bosh_shop.write_plan(project, checks=[{"errand": "smoke-tests"}], prune={"keep": 0})
    bosh.director.faults.failing.add("shop/5")
    project.run(version=1).expect(0, "deployed")
    second = project.run(version=2).expect(0, "deployed").step
    assert second["pruned"] == [] and "DELETE /releases" in str(second["warnings"])
    assert "could not be fetched" in project.run(version=5).expect(1, "rolled-back").text
    assert bosh_shop.is_serving(bosh, 2)

    for command in ("status", "history"):
        project.deployer(command, "plan.yaml", env={"BOSH_CLIENT": reader}).expect(0)
    assert "shop" in project.deployer("list", "--target", "bosh", env={"BOSH_CLIENT": reader}).expect(0).text
    project.run(version=3, env={"BOSH_CLIENT": reader}).expect(3, "refused")
    project.deployer("destroy", "plan.yaml", "--yes").expect(0, "destroyed")


def permission_for(request):
    for pattern, name in PERMISSIONS.items():
        if re.match(pattern, f"{request.method} {request.path}"):
            return name
    collection, _, one = request.path.partition("/")
    verbs = {"GET": "get" if one else "list", "PUT": "create", "POST": "create", "PATCH": "update", "DELETE": "delete"}
    return f"{collection.removesuffix('s').replace('-', '_')}_{verbs[request.method]}"


def test_a_cloudify_user_deploys_and_a_viewer_looks(cloudify_shop):
    shop, roles = cloudify_shop(), yaml.safe_load((TEMPLATES / "cloudify/permissions.yaml").read_text())
    everything, used, denied = {*roles["read"], *roles["deploy"]}, set(), set()

    def allow(permissions):
        def authorize(request):
            if (needed := permission_for(request)) not in permissions:
                denied.add(needed)
                raise ApiError(403, "forbidden_error", f"not permitted to perform the action {needed}")
            used.add(needed)

        shop.manager.before = authorize

    allow(everything)
    shop.plan(prune={"keep": 0})
    shop.run().expect(0, "deployed")
    shop.blueprint("second")
    assert shop.run(tag="v2").expect(0, "deployed").step["pruned"]
    shop.manager.fail("start", when={"tag": "bad"})
    assert "the provider refused it" in shop.run(tag="bad").expect(1, "rolled-back").text

    allow(roles["read"])
    for words in (["status", "plan.yaml"], ["history", "plan.yaml"], ["list", "--target", "cloudify"]):
        shop.deployer(*words).expect(0)

    allow(everything)
    shop.destroy().expect(0, "destroyed")
    assert denied == set()
    assert everything - used == RARE
