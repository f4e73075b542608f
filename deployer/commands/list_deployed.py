"""`list`: what deployer has deployed on a platform, from its records alone."""

from typing import Any

from deployer.contracts.values import Recorded
from deployer.engine.conclusion import Ending
from deployer.engine.load import load
from deployer.engine.session import Session
from deployer.engine.state_report import release_fields
from deployer.errors import Refused
from deployer.report.result import Outcome
from deployer.state.record import decode
from deployer.state.transitions import UNSETTLED

_COLUMNS = ("name", "namespace", "plan", "step", "release", "status", "version", "updated", "by")


def list_deployed(session: Session) -> Ending:
    (step,) = load(session, render=False).steps
    found = sorted(step.target.records(), key=lambda recorded: (recorded.namespace or "", recorded.name))
    rows = [row for recorded in found if (row := _row(recorded))]
    table = [[name.upper() for name in _COLUMNS], *([str(row.get(name) or "-") for name in _COLUMNS] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table] if rows else ["nothing is recorded"]
    if rows:
        lines.append("This is what the records say. `deployer status --target KIND --name NAME` looks at what runs.")
    session.amend(step, outcome=Outcome.OK, findings=lines, details={"deployed": rows})
    return Ending(Outcome.OK)


def _row(recorded: Recorded) -> dict[str, Any] | None:
    """None for what was destroyed."""
    where = {"name": recorded.name, "namespace": recorded.namespace}
    try:
        record = decode(recorded.text, recorded.name)
    except Refused as error:
        return {**where, "status": error.reason}
    if record.is_destroyed:
        return None
    row: dict[str, Any] = {**where, "plan": record.plan, "step": record.step}
    if shown := next(iter(record.standing), record.last):
        fields = release_fields(shown)
        row |= {key: fields[key] for key in ("status", "version", "images", "by", "commit")}
        row |= {"release": shown.number, "updated": shown.finished or shown.started}
        if (last := record.last) and last.kind == "rollback":  # the latest change, and it may not have worked
            row |= {"updated": last.finished or last.started, "by": last.by}
            row |= {"status": last.status} if last.status in UNSETTLED else {}
    return row
