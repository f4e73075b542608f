"""A deployment on the simulated manager. What is pruned is the blueprint that each version has to itself."""

import io
import json
import re
import tarfile
from itertools import pairwise
from urllib.parse import urlsplit

from integration.cloudify.shop import Shop
from integration.cloudify.simulator import Simulator
from integration.platforms.base import SECRET_VALUE, Platform


class Cloudify(Platform):
    symptom = "the provider refused it"

    def __init__(self, project, fixture):
        super().__init__(project, fixture)
        self.manager = self.cleanup.enter_context(Simulator(project.path.parent / "manager"))
        self.shop, self.address = Shop(project, self.manager), self.manager.url
        self._waivers = []

    def step(self, release):
        self._write_blueprint(release.version)
        if release.broken:
            self.manager.fail("start", when={"tag": str(release.version)})
        inputs = {"tag": str(release.version), **({"db_password": SECRET_VALUE} if release.secret else {})}
        if release.secret:  # giving the database a password, or taking it away again, reinstalls it
            self._waivers = ["delete-data"]
        return {"cloudify": {"blueprint": "shop/blueprint.yaml", "inputs": inputs}, "allow": self._waivers}

    def wait(self, release):
        return {"blocked_for": "3s"}

    def deploy_by_hand(self, version):
        self._write_blueprint(version)
        packed, blueprint = io.BytesIO(), f"by-hand-{version}"
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            archive.add(self.project.path / "shop", "shop")
        self._ask("PUT", f"blueprints/{blueprint}", data=packed.getvalue())
        wanted = {"blueprint_id": blueprint, "inputs": {"tag": str(version)}}
        if "shop" in self.manager.tenant.deployments:
            self._ask("POST", "deployment-updates/shop/update/initiate", json=wanted)
        else:
            self._ask("PUT", "deployments/shop", json=wanted)
            self._ask("POST", "executions", json={"deployment_id": "shop", "workflow_id": "install"})
        assert self.serves(version)

    def sicken(self):
        self.manager.set_state(self.shop.ids("web")[1], "starting")

    def instances(self):
        def look(instance):
            real = self.manager.resources.get(instance["runtime_properties"].get("resource_id"))
            return (
                (int(real.properties["tag"]), real.running and instance["state"] == "started") if real else (0, False)
            )

        with self.manager.changed:
            return sorted(map(look, self.manager.instances("shop", "web")))

    def rollouts(self):
        """An install that follows an uninstall only mends what a failed update left."""
        pairs = pairwise([None, *(workflow for workflow, _ in self.manager.workflows("shop"))])
        return sum(name == "update" or (name == "install" and before != "uninstall") for before, name in pairs)

    def locks(self):
        return [name for name in list(self.manager.tenant.secrets) if name.startswith("deployer-lock")]

    def litter(self):
        return [*super().litter(), *(f"leaked {resource.id}" for resource in self.manager.leaks())]

    def stored(self):
        return {int(found) for found in re.findall(r"output_of_version_(\d+)", str(self.manager.tenant.blueprints))}

    def connect_to(self, url, ca_file):
        self.project.env |= self.manager.environment(urlsplit(url).port)
        (profile,) = self.manager.folder.glob(f"cfy-{urlsplit(url).port}/**/context.json")
        profile.write_text(json.dumps(json.loads(profile.read_text()) | {"rest_certificate": str(ca_file)}))

    def _write_blueprint(self, version):
        self.shop.blueprint(more=f"outputs:\n  output_of_version_{version}: {{ value: 1 }}\n")

    def _ask(self, method, route, **request):
        self.shop.api(method, route, **request)
        self.manager.await_idle()
