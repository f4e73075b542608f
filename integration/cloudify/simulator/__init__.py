"""A stateful Cloudify Manager, served over real HTTP or TLS on loopback.

with Simulator(folder, "5.0.5") as manager:
    project.env |= manager.environment()       # or put **manager.settings() into the step
    manager.fail("delete", node="db", times=1)
    ...
    manager.writes, manager.states("shop"), manager.leaks()
"""

from integration.cloudify.simulator.server import Simulator

__all__ = ["Simulator"]
