"""What the poller has done, as its health and as Prometheus metrics."""

import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence

from deployer.report.result import Result

_TOLERATED_FAILED_POLLS = 2
_SKIPPED = ("held", "nothing-new", "paused", "drift")


class Monitor:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._polls: Counter[str] = Counter(ok=0, failed=0)
        self._runs: Counter[tuple[str, str]] = Counter()
        self._results: dict[str, Result] = {}
        self._removed: Sequence[str] = ()
        self._failed_polls = 0
        self._reason = ""
        self._succeeded_at = 0.0
        self._revision: dict[str, str] = {}

    def polled(self, ok: bool, reason: str = "") -> None:
        with self._lock:
            self._polls["ok" if ok else "failed"] += 1
            self._failed_polls, self._reason = 0 if ok else self._failed_polls + 1, reason
            self._succeeded_at = time.time() if ok else self._succeeded_at

    def moved(self, revision: Mapping[str, str], plans: Sequence[str]) -> None:
        with self._lock:
            self._revision = dict(revision)
            self._results = {plan: result for plan, result in self._results.items() if plan in plans}

    def looked(self, plan: str, result: Result, *, reported: bool) -> None:
        """A look that had nothing new to report is not counted as a run."""
        with self._lock:
            self._results[plan] = result
            if reported:
                skipped = any(step.reason in _SKIPPED for step in result.steps)
                self._runs[plan, "skipped" if skipped else result.outcome] += 1

    def removed(self, plans: Sequence[str]) -> None:
        with self._lock:
            self._removed = list(plans)

    def health(self) -> tuple[int, str]:
        """A failed deploy is no fault of the poller's, and restarting it would not help."""
        with self._lock:
            if self._failed_polls > _TOLERATED_FAILED_POLLS:
                return 503, f"the last {self._failed_polls} polls failed: {self._reason}\n"
        return 200, "ok\n"

    def metrics(self) -> str:
        with self._lock:
            results = [({"plan": plan}, result) for plan, result in self._results.items()]
            polls = [({"result": word}, count) for word, count in self._polls.items()]
            runs = [({"plan": plan, "outcome": word}, count) for (plan, word), count in self._runs.items()]
            commits = [(self._revision, 1)] if self._revision else []
            removed = [({"plan": plan}, 1) for plan in self._removed]
            succeeded_at = self._succeeded_at
        return "".join(
            [
                _family("polls_total", "Looks at the remote.", polls),
                _family("last_success_timestamp_seconds", "When a poll last ended well.", [({}, succeeded_at)]),
                _family("commit_info", "The commit that is checked out.", commits),
                _family("runs_total", "Runs of each plan.", runs),
                _family("exit_code", "Of each plan's last run.", [(at, r.exit_code) for at, r in results]),
                _family("release", "Of each plan's last run.", [(at, r.release) for at, r in results if r.release]),
                _family("drift", "Steps that were changed outside deployer.", [(at, _drifted(r)) for at, r in results]),
                _family("paused", "1 while the plan is paused.", [(at, _has(r, "paused")) for at, r in results]),
                _family("held", "1 while the plan's input is held.", [(at, _has(r, "held")) for at, r in results]),
                _family("removed", "Plans that have left the repository, and are still deployed.", removed),
            ]
        )


def _drifted(result: Result) -> int:
    return sum(bool(step.details.get("drift")) for step in result.steps)


def _has(result: Result, reason: str) -> int:
    return int(any(step.reason == reason for step in result.steps))


def _family(name: str, about: str, samples: Sequence[tuple[Mapping[str, str], float]]) -> str:
    name = f"deployer_watch_{name}"
    lines = [f"# HELP {name} {about}", f"# TYPE {name} {'counter' if name.endswith('_total') else 'gauge'}"]
    for labels, value in samples:
        escaped = {k: v.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n") for k, v in labels.items()}
        listed = ",".join(f'{key}="{text}"' for key, text in escaped.items())
        lines.append(f"{name}{{{listed}}} {value}" if listed else f"{name} {value}")
    return "\n".join(lines) + "\n"
