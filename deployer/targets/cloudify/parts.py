"""Build the objects that work on one deployment, around one client."""

from deployer.contracts.context import Context
from deployer.targets.cloudify.artifacts import Artifacts
from deployer.targets.cloudify.client import Client
from deployer.targets.cloudify.impact import Impact
from deployer.targets.cloudify.manager import Manager
from deployer.targets.cloudify.model import Deployment
from deployer.targets.cloudify.rollout import Rollout
from deployer.targets.cloudify.store import SecretStore
from deployer.targets.cloudify.teardown import Teardown
from deployer.targets.cloudify.versions import DesiredState
from deployer.targets.cloudify.workflows import Workflows


class Parts:
    def __init__(self, client: Client, deployment: str, context: Context) -> None:
        self.store = SecretStore(client, deployment, context.clock)
        self.manager = Manager(client, deployment, context)
        self.workflows = Workflows(self.manager, context)
        self.artifacts = Artifacts(self.manager, context)
        self.rollout = Rollout(self.manager, self.workflows, self.artifacts, context)
        self.teardown = Teardown(self.manager, self.workflows, context)

    def impact(self, deployment: Deployment, desired: DesiredState) -> Impact:
        return Impact(self.manager, deployment, desired)
