"""The checks that run before a deploy, and its diff."""

from collections.abc import Callable, Collection

from deployer.contracts.values import Finding
from deployer.quoting import to_json
from deployer.targets.cloudify.model import Deployment, Execution, join_names
from deployer.targets.cloudify.sensitive import is_secret
from deployer.targets.cloudify.versions import DesiredState

FIRST_WITH_UPDATES = (4, 4)


def stopped_ids(deployment: Deployment) -> list[str]:
    return [i.id for i in deployment.instances if i.state == "stopped" or i.id in deployment.halted]


def needs_update(deployment: Deployment, desired: DesiredState) -> bool:
    return not deployment.broken_creation and not desired.is_stored_in(deployment)


def findings(
    deployment: Deployment, desired: DesiredState, release: tuple[int, ...], *, stopped_by_us: bool
) -> list[Finding]:
    """For a run that has something to change."""
    found = []
    if release < FIRST_WITH_UPDATES and needs_update(deployment, desired):
        message = (
            f"{deployment.id} exists, and a manager older than 4.4 updates a deployment without reinstalling the "
            "nodes that changed, so the new version would not run. Use a new `deployment` ID, or destroy this one"
        )
        found.append(Finding("manager-too-old", message))
    if not stopped_by_us and (stopped := stopped_ids(deployment)):
        found.append(Finding("start-stopped", f"{join_names(stopped)} may have been stopped on purpose"))
    if deployment.active:
        found.append(Finding("busy", f"{deployment.active[0].describe()}; a run waits for it", warning=True))
    return found


def after_foreign_failure(deployment: Deployment, desired: DesiredState, update: Execution) -> Finding:
    """With the desired version stored already, another update would find nothing to do and end well."""
    message = (
        f"{update.failure()}. It was not this plan's, and may have left instances on the version before it. "
        "The manager will reinstall only the nodes that differ from what that update stored"
    )
    return Finding("failed-update", message, warning=not desired.is_stored_in(deployment))


def changes(
    deployment: Deployment | None, desired: DesiredState, managed: Collection[str], mask: Callable[[str], str]
) -> list[str]:
    """An old value is shown only where the plan set it and the new one is no secret."""
    stored = deployment.inputs if deployment and not deployment.broken_creation else {}
    if deployment is None or deployment.broken_creation:
        lines = [f"+ create and install a deployment of the blueprint {desired.blueprint}"]
    elif desired.is_stored_in(deployment):
        return []
    elif deployment.blueprint != desired.blueprint:
        lines = [f"~ blueprint: {deployment.blueprint} -> {desired.blueprint}"]
    else:
        lines = []
    for name, value in sorted(desired.inputs.items()):
        text = to_json(value)
        public = not is_secret(name, value) and mask(text) == text
        shown = text[:200] if public else "(hidden)"
        if name not in stored:
            lines.append(f"+ input {name}: {shown}")
        elif stored[name] != value:
            old = to_json(stored[name])[:200] + " -> " if public and name in managed else ""
            lines.append(f"~ input {name}: {old}{shown}")
    return lines
