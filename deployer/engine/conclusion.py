"""What a phase found out about a step, and how a command ended."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from deployer.contracts.values import Version
from deployer.engine.step import Step
from deployer.errors import DeployerError
from deployer.report.result import Outcome, StepResult


@dataclass(frozen=True)
class Conclusion:
    outcome: Outcome = Outcome.SKIPPED
    errors: Sequence[DeployerError] = ()  # the first is the reason; later ones add to the cause
    live: Version | None = None
    verified: bool = False
    not_undone: Sequence[str] = ()
    earlier_faults: Sequence[str] = ()
    pruned: Sequence[str] = ()
    diff: Sequence[str] = ()
    findings: Sequence[str] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    gave_up: bool = False  # it needs attention, but its failure is certain and going back was tried

    @property
    def reason(self) -> str | None:
        return self.errors[0].reason if self.errors else None

    @property
    def cause(self) -> str | None:
        causes: list[str] = []
        for error in self.errors:
            causes += [] if error.cause in "\n".join(causes) else [error.cause]
        return "\n".join(causes) or None

    def then(self, later: "Conclusion") -> "Conclusion":
        """The later outcome, with all that was learned on the way to it."""
        return replace(
            later,
            errors=[*self.errors, *later.errors],
            not_undone=list(dict.fromkeys([*self.not_undone, *later.not_undone])),
            earlier_faults=list(dict.fromkeys([*self.earlier_faults, *later.earlier_faults])),
            diff=later.diff or self.diff,
            findings=[*self.findings, *later.findings],
            details={**self.details, **later.details},
        )

    def as_result(self, step: Step, seconds: float) -> StepResult:
        return StepResult(
            name=step.name,
            outcome=self.outcome,
            reason=self.reason,
            cause=self.cause,
            live=self.live.label if self.live else None,
            verified=self.verified,
            not_undone=list(self.not_undone),
            seconds=round(seconds, 2),
            target=step.spec.kind,
            file=str(step.spec.sources.plan_file),
            line=step.spec.sources.line,
            evidence=list(dict.fromkeys(found for error in self.errors for found in error.evidence)),
            earlier_faults=list(self.earlier_faults),
            warnings=list(step.context.warnings),
            pruned=list(self.pruned),
            diff=list(self.diff),
            findings=list(self.findings),
            details={**step.context.details, **self.details},
        )


@dataclass(frozen=True)
class Ending:
    outcome: Outcome
    release: int | None = None  # default: the one that the command wrote to
    next: str | None = None
    exit_code: int | None = None  # where the outcome's usual code does not apply
