"""A deployment on the simulated director. What is pruned is the versions of its release."""

from integration.bosh import shop
from integration.bosh.simulator import Simulator
from integration.platforms.base import SECRET_VALUE, Platform, Release


class Bosh(Platform):
    symptom = "is not running after update"

    def __init__(self, project, fixture):
        super().__init__(project, fixture)
        self.simulator = self.cleanup.enter_context(Simulator())
        self.director, self.address = self.simulator.director, self.simulator.url
        self.director.add_release("postgres", "40")
        self.director.add_stemcell("ubuntu-jammy", "1.100")
        project.env |= self.simulator.env

    def step(self, release):
        self.project.write("shop.yml", self._manifest(release))
        variables = {"password": SECRET_VALUE} if release.secret else {}
        return {"bosh": {"manifest": "shop.yml", "variables": variables}}

    def wait(self, release):
        return {"blocked_for": "3s"}

    def deploy_by_hand(self, version):
        assert self.simulator.deploy(self._manifest(Release(version))).state == "done"

    def sicken(self):
        self.simulator["shop"]["web/1"].crash()

    def instances(self):
        with self.simulator.lock:
            webs = [instance for instance in self._instances() if instance.group == "web"]
            return sorted((int((i.releases or {}).get("shop", 0)), _is_well(i)) for i in webs)

    def rollouts(self):
        return sum(str(request) == "POST /deployments" for request in self.simulator.writes)

    def locks(self):
        return [config["content"] for config in self.director.find_configs("deployer-lock")]

    def flags(self):
        return [f"ignore {instance.group}/{instance.index}" for instance in self._instances() if instance.ignore]

    def stored(self):
        return set(map(int, self.director.releases["shop"]))

    def connect_to(self, url, ca_file):
        self.project.env |= {"BOSH_ENVIRONMENT": url, "BOSH_CA_CERT": str(ca_file)}

    def is_write(self, method, path):
        return method != "GET" and not path.partition("?")[0].endswith("/diff")

    def _manifest(self, release):
        self.director.add_release("shop", release.version)
        failing = self.director.faults.failing
        (failing.add if release.broken else failing.discard)(f"shop/{release.version}")
        properties = {"password": "((password))"} if release.secret else {}
        return shop.manifest(str(release.version), web=release.instances, **properties)

    def _instances(self):
        return self.simulator["shop"].instances if "shop" in self.director.deployments else []


def _is_well(instance):
    vm = instance.vm
    return bool(instance.state == "started" and vm and vm.processes and vm.job_state == "running")
