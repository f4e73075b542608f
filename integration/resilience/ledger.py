"""The results of a full run, one line each, so that it can be stopped and only what has not passed is repeated."""

import json
import os
from collections import Counter, defaultdict
from pathlib import Path

VARIABLE = "DEPLOYER_TEST_LEDGER"  # its file. Without one, only the samples run

is_full = bool(os.environ.get(VARIABLE))


def results():
    """The newest result of each point, by (test, target, case, point)."""
    file = Path(os.environ[VARIABLE])
    lines = map(json.loads, file.read_text().splitlines() if file.exists() else [])
    return {tuple(line["key"]): line for line in lines}


def record(key, passed, **more):
    with Path(os.environ[VARIABLE]).open("a") as file:
        file.write(json.dumps({"key": key, "passed": passed, **more}) + "\n")


def attempt(key, point):
    """Records the fields that `point()` gives, or why it failed. Gives the result."""
    try:
        found = {"passed": True, **point()}
    except Exception as error:
        found = {"passed": False, "error": f"{type(error).__name__}: {error}", "notes": getattr(error, "__notes__", [])}
    record(key, **found)
    return found


def summary():
    rows, failures = defaultdict(Counter), []
    for (test, target, case, point), result in sorted(results().items()):
        if result["passed"]:
            rows[test, target, case][result["outcome"]] += 1
        else:
            rows[test, target, case]["FAILED"] += 1
            failures.append(f"FAILED {test} {target} {case} {point}: {' '.join(result['notes'])}")
    totals = defaultdict(Counter)
    for (test, target, _), counts in rows.items():
        totals[test, target, "(all)"] += counts
        totals[test, "(all)", ""] += counts
    lines = [
        f"{test:10}{target:12}{case:28}" + ", ".join(f"{count} {name}" for name, count in sorted(counts.items()))
        for (test, target, case), counts in sorted((rows | totals).items())
    ]
    return "\n".join([*lines, *failures])
