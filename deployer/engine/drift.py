"""What has changed on the platform since deployer last left a step."""

from deployer.contracts.values import Version
from deployer.engine.live import Live
from deployer.engine.step import Step


def outside_changes(step: Step, live: Live | None) -> list[str]:
    """One line for each. None for one-off work, or while a release is unsettled."""
    left = step.record.left_live
    if left is None or step.target.runs_to_completion or not step.target.observable:
        return []
    changes = changes_since(step, left)
    if not changes and live is None:
        return [f"{left.label} was stopped or removed"]
    if not changes and live and live.version.id != left.id:
        return [f"{live.version.label} has replaced {left.label}"]
    return changes


def changes_since(step: Step, version: Version) -> list[str]:
    with step.context.tolerating("look for changes made outside deployer"):
        return list(step.target.outside_changes(version))
    return []
