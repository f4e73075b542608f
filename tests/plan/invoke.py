"""Running a command within the test's own process, which saves starting Python each time."""

import json
from dataclasses import dataclass
from functools import partial
from importlib import import_module

from deployer.engine.execute import execute
from deployer.engine.request import Request
from deployer.plan.variables import Inputs
from deployer.report.events import Reporter
from deployer.report.result import Result


@dataclass
class Ended:
    result: Result
    events: list

    @property
    def step(self):
        (step,) = self.result.steps
        return step

    @property
    def text(self):
        return json.dumps(self.events, ensure_ascii=False)

    def expect(self, code, outcome=None, reason=None):
        story = "\n".join([*(event.get("message") or "" for event in self.events), str(self.result)])
        assert self.result.exit_code == code, story
        assert outcome in (None, self.result.outcome), story
        assert reason in (None, self.result.reason), story
        return self


def invoke(command, plan, variables=None, var_files=(), *, to=None, **request):
    events = []
    work = partial(getattr(import_module(f"deployer.commands.{command}"), command), **({"to": to} if to else {}))
    asked = Request(plan, Inputs(variables or {}, var_files), **request)
    return Ended(execute(command, work, asked, Reporter([events.append])), events)
