"""What a command achieved: the value behind the closing summary, the last event and the exit code."""

from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

from deployer.errors import Evidence, Problem

SCHEMA = 1


class Outcome(StrEnum):
    DEPLOYED = "deployed"
    UNCHANGED = "unchanged"
    AWAITING_PROMOTION = "awaiting-promotion"
    ROLLED_BACK = "rolled-back"
    FAILED = "failed"
    INVALID = "invalid"
    REFUSED = "refused"
    NEEDS_ATTENTION = "needs-attention"
    INTERRUPTED = "interrupted"
    # Of a step that the command did not reach.
    SKIPPED = "skipped"
    # Of the commands other than run and promote.
    OK = "ok"
    WOULD_CHANGE = "would-change"
    HEALTHY = "healthy"
    RECOVERED = "recovered"
    DESTROYED = "destroyed"


EXIT_CODES = {
    Outcome.ROLLED_BACK: 1,
    Outcome.FAILED: 1,
    Outcome.INVALID: 2,
    Outcome.REFUSED: 3,
    Outcome.NEEDS_ATTENTION: 4,
}


@dataclass
class StepResult:
    name: str
    outcome: Outcome = Outcome.SKIPPED
    reason: str | None = None
    cause: str | None = None
    live: str | None = None
    verified: bool = False
    not_undone: list[str] = field(default_factory=list)
    seconds: float = 0.0
    target: str | None = None
    file: str | None = None
    line: int | None = None
    evidence: list[Evidence] = field(default_factory=list)
    earlier_faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    pruned: list[str] = field(default_factory=list)
    diff: list[str] = field(default_factory=list)
    # What a command such as status or history found: once for people, once for programs.
    findings: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)


@dataclass
class Result:
    command: str
    outcome: Outcome
    exit_code: int
    plan: str | None = None
    release: int | None = None
    commit: str | None = None
    retryable: bool = False
    next: str | None = None
    reason: str | None = None
    cause: str | None = None
    seconds: float = 0.0
    problems: list[Problem] = field(default_factory=list)
    steps: list[StepResult] = field(default_factory=list)

    def as_fields(self) -> dict[str, Any]:
        """The lists and details are the result's own, not copies: `asdict` is slow on a long diff."""
        steps = [{**vars(step), "evidence": list(map(asdict, step.evidence))} for step in self.steps]
        return {"schema": SCHEMA, **vars(self), "problems": list(map(asdict, self.problems)), "steps": steps}

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> "Result":
        steps = [
            StepResult(**{**step, "evidence": [Evidence(**found) for found in step["evidence"]]})
            for step in fields["steps"]
        ]
        problems = [Problem(**problem) for problem in fields["problems"]]
        own = {key: value for key, value in fields.items() if key != "schema"}
        return cls(**{**own, "steps": steps, "problems": problems})
