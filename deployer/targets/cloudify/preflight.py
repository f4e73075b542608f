"""The checks that run before a deploy, and its diff."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from deployer.contracts.values import Finding
from deployer.messages import join_names
from deployer.quoting import to_json
from deployer.targets.cloudify.model import Deployment, Execution
from deployer.targets.cloudify.sensitive import is_secret
from deployer.targets.cloudify.versions import DesiredState, VersionData

FIRST_WITH_UPDATES = (4, 4)
Hides = Callable[[Any], bool]  # whether a value holds a secret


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
    if not stopped_by_us and (stopped := deployment.stopped_ids):
        found.append(Finding("start-stopped", f"{join_names(stopped)} may have been stopped on purpose"))
    if deployment.active:
        found.append(Finding("busy", f"{deployment.active[0].describe()}; a run waits for it", warning=True))
    return found


def kept_inputs(deployment: Deployment, desired: DesiredState, managed: Collection[str]) -> list[Finding]:
    """The manager forgets no input, so one that the plan drops and that has no default keeps its value."""
    kept = sorted(set(managed).intersection(deployment.inputs).difference(VersionData.of(desired.version).managed))
    message = f"the manager keeps the old value of {join_names(kept)}; give it one"
    return [Finding("input-kept", message, warning=True)] if kept and deployment.blueprint == desired.blueprint else []


def secret_files(names: Sequence[str]) -> list[Finding]:
    message = f"one of the plan's secrets is in {join_names(names)}, and the whole tenant can read a blueprint's files"
    return [Finding("secret-in-blueprint", f"{message}. List the file in .cfyignore")] if names else []


def after_foreign_failure(deployment: Deployment, desired: DesiredState, update: Execution) -> Finding:
    """With the desired version stored already, another update would find nothing to do and end well."""
    message = (
        f"{update.failure()}. It was not this plan's, and may have left instances on the version before it. "
        "The manager will reinstall only the nodes that differ from what that update stored"
    )
    return Finding("failed-update", message, warning=not desired.is_stored_in(deployment))


def changes(
    deployment: Deployment | None, desired: DesiredState, managed: Collection[str], old: Hides, new: Hides
) -> list[str]:
    """A value is shown only where a plan set it, and an old one only beside a new one that is no secret."""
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
        public = name in VersionData.of(desired.version).managed and not (is_secret(name, value) or new(value))
        shown = to_json(value)[:200] if public else "(hidden)"
        if name not in stored:
            lines.append(f"+ input {name}: {shown}")
        elif stored[name] != value:
            was_public = name in managed and not (is_secret(name, stored[name]) or old(stored[name]))
            was = f"{to_json(stored[name])[:200]} -> " if public and was_public else ""
            lines.append(f"~ input {name}: {was}{shown}")
    return lines
