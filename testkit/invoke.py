"""Calling a command's function, for tests that need its result as an object, or a clock of their own."""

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


def invoke(command, plan, variables=None, var_files=(), *, to=None, arguments=None, clock=None, **request):
    """`arguments` go to the command's function, and `request` to its `Request`."""
    events, arguments = [], {**(arguments or {}), **({"to": to} if to else {})}
    work = partial(getattr(import_module(f"deployer.commands.{command}"), command), **arguments)
    asked = Request(plan, Inputs(variables or {}, var_files), **request)
    return Ended(execute(command, work, asked, Reporter([events.append]), clock), events)
