"""The checks that run before a deploy."""

from collections.abc import Callable, Collection, Sequence

from deployer.contracts.values import Finding
from deployer.targets.bosh import links
from deployer.targets.bosh.health import InstanceRow, should_run
from deployer.targets.bosh.history import History
from deployer.targets.bosh.manifest import Manifest
from deployer.targets.bosh.variables import unresolved

GUARDS = {
    "ignored-instances": "deploys although ignored instances keep the old version, and leaves them out of the verdict",
    "leave-stopped": "deploys although stopped instances stay down, and leaves them out of the verdict",
    "post-deploy-failed": "calls the deployment healthy although its post-deploy scripts last failed",
    "force-delete": "destroys the deployment despite errors, which can leave VMs and disks behind",
}


def variables(manifest: Manifest, has_config_server: bool) -> list[Finding]:
    if has_config_server or not (names := unresolved(manifest.content)):
        return []
    message = f"the director has no config server, and these variables have no value: {', '.join(names)}"
    return [Finding("missing-variable", f"{message}. Give them in `vars_files` or `variables`")]


def ignored(rows: Sequence[InstanceRow], is_changed: Callable[[str], bool]) -> list[Finding]:
    """The director skips an ignored instance and still says `done`. `is_changed` tells whether a group is affected."""
    findings = []
    for row in rows:
        if row.ignored and is_changed(row.group):
            message = f"{row.label} is ignored, so it keeps what it runs now. To lift that: bosh unignore {row.name}"
            findings.append(Finding("ignored-instances", message))
        elif row.ignored:
            findings.append(Finding("ignored-instances", f"{row.label} is ignored: deploys skip it", warning=True))
    return findings


def changed_groups(new: Manifest, old: Manifest | None, release: links.Release) -> Callable[[str], bool]:
    """Tells whether going from `old` to `new` changes what a group runs. With no `old`, every group counts."""
    return lambda group: old is None or new.changes_group(group, old) or links.changed_for(group, new, old, release)


def stopped(rows: Sequence[InstanceRow], manifest: Manifest, ours: Collection[str]) -> list[InstanceRow]:
    """The instances that should run, and that someone else has stopped."""
    return [
        row
        for row in rows
        if row.desired != "started"
        and row.id not in ours
        and row.group in manifest.groups
        and should_run(row, manifest)
    ]


def skipped(rows: Sequence[InstanceRow]) -> list[Finding]:
    advice = (
        "To have it started, put `recreate` in `on_failure` and waive this guard. "
        "To deploy around it, waive leave-stopped"
    )
    return [
        Finding("start-stopped", f"{row.label} is {row.desired}, perhaps on purpose, and a deploy skips it. {advice}")
        for row in rows
    ]


def unconverged(history: History, rows: Sequence[InstanceRow]) -> str | None:
    """Why a deploy has work to do although the manifest is the same."""
    if (task := history.half_applied()) and not task.failed_post_deploy:
        return f"task {task.id} failed after changing instances"
    if not (task := history.last_complete()):
        return None
    outdated = history.outdated(task)
    if caught_up := [row for row in rows if row.id in outdated and row.desired == "started" and not row.ignored]:
        return f"task {task.id} installed nothing on {caught_up[0].label}"
    if task.skipped_ignored and not any(row.ignored for row in rows):
        return f"task {task.id} skipped instances that were ignored then"
    return None
