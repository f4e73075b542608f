"""Runs the engine's commands in this process, against the fake world."""

import json

from deployer.engine.request import Named
from testkit.invoke import invoke
from tests.engine.world import World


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

    def do(self, command, tag=None, *, faults=None, request=None, name=None, **arguments):
        self.world.begin(**(faults or {}))
        plan, variables = Named("fake", name) if name else self.file, {"tag": tag} if tag else {}
        ended = invoke(command, plan, variables, arguments=arguments, clock=self.world.clock, **(request or {}))
        result, self.events = ended.result, ended.events
        assert "a bug in deployer" not in str(self.events[-1]), "\n".join(str(event) for event in self.events[-3:])
        return result

    def run(self, tag, **more):
        return self.do("run", tag, **more)

    def history(self, position=0):
        releases = self.do("history").steps[position].details["releases"]
        return [(release["number"], release["status"]) for release in reversed(releases)]
