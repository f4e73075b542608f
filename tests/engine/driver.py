"""Runs the engine's commands in this process, against the fake world."""

import json
from functools import partial
from importlib import import_module

from deployer.engine.execute import execute
from deployer.engine.request import Named, Request
from deployer.plan.variables import Inputs
from deployer.report.events import Reporter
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
        self.events = []
        asked = Request(
            Named("fake", name) if name else self.file, Inputs({"tag": tag} if tag else {}), **(request or {})
        )
        work = partial(getattr(import_module(f"deployer.commands.{command}"), command), **arguments)
        result = execute(command, work, asked, Reporter([self.events.append]), self.world.clock)
        assert "a bug in deployer" not in str(self.events[-1]), "\n".join(str(event) for event in self.events[-3:])
        return result

    def run(self, tag, **more):
        return self.do("run", tag, **more)

    def history(self, position=0):
        releases = self.do("history").steps[position].details["releases"]
        return [(release["number"], release["status"]) for release in reversed(releases)]
