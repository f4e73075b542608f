"""The parts that talk to one deployment's manager, joined together."""

from deployer.contracts.context import Context
from deployer.targets.cloudify.client import Client
from deployer.targets.cloudify.connection import Connection
from deployer.targets.cloudify.holdings import Holdings
from deployer.targets.cloudify.manager import Manager
from deployer.targets.cloudify.rollout import Rollout
from deployer.targets.cloudify.store import SecretStore
from deployer.targets.cloudify.teardown import Teardown
from deployer.targets.cloudify.workflows import Workflows


class Site:
    def __init__(self, connection: Connection, deployment: str, context: Context) -> None:
        client = Client(connection, context)
        self.store = SecretStore(client, deployment, context.clock)
        self.manager = Manager(client, deployment, context)
        self.workflows = Workflows(self.manager, context)
        self.holdings = Holdings(self.manager, context)
        self.rollout = Rollout(self.manager, self.workflows, self.holdings, context)
        self.teardown = Teardown(self.manager, self.workflows, context)
