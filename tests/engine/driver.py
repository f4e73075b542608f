"""Runs the engine's commands in this process, against the fake world."""

import json
from functools import partial

from deployer.engine import inspection, upkeep
from deployer.engine.execute import execute
from deployer.engine.promote import promote
from deployer.engine.recover import recover
from deployer.engine.request import Request
from deployer.engine.rollback import rollback
from deployer.engine.run import run
from deployer.plan.variables import Inputs
from deployer.report.events import Reporter
from tests.engine.world import World

COMMANDS = {
    "run": run,
    "promote": promote,
    "rollback": rollback,
    "recover": recover,
    "status": inspection.status,
    "history": inspection.history,
    "diff": inspection.diff,
    "prune": upkeep.prune,
    "destroy": upkeep.destroy,
    "unlock": upkeep.unlock,
}


def step(service="web", tag="{{ tag }}", canary=False, once=False, **options):
    return {"name": service, "fake": {"service": service, "tag": tag, "canary": canary, "once": once}, **options}


class Driver:
    def __init__(self, folder):
        self.file = folder / "plan.yaml"
        self.world = World()
        self.events = []
        self.plan(step())

    def plan(self, *steps, **keys):
        self.file.write_text(json.dumps({"name": "shop", "vars": {"tag": None}, **keys, "steps": list(steps)}))

    def do(self, command, tag=None, *, faults=None, request=None, **arguments):
        self.world.begin(**(faults or {}))
        self.events = []
        asked = Request(self.file, Inputs({"tag": tag} if tag else {}), **(request or {}))
        work = partial(COMMANDS[command], **arguments)
        result = execute(command, work, asked, Reporter([self.events.append]), self.world.clock)
        assert "a bug in deployer" not in str(self.events[-1]), "\n".join(str(event) for event in self.events[-3:])
        return result

    def run(self, tag, **more):
        return self.do("run", tag, **more)

    def history(self, position=0):
        releases = self.do("history").steps[position].details["releases"]
        return [(release["number"], release["status"]) for release in reversed(releases)]
