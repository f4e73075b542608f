"""What bringing a deployment to a desired state would change, and what speaks against it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from deployer.contracts.context import Context
from deployer.contracts.values import Diff, Finding, Version
from deployer.secret_fields import SecretFields, SecretValues
from deployer.targets.cloudify import preflight
from deployer.targets.cloudify.model import Deployment
from deployer.targets.cloudify.versions import DesiredState, VersionData

if TYPE_CHECKING:
    from deployer.targets.cloudify.parts import Parts


class Preview:
    def __init__(self, parts: "Parts", context: Context) -> None:
        self._parts = parts
        self._context = context

    def diff(self, seen: Deployment | None, desired: DesiredState) -> Diff:
        fields = SecretFields(self._context, dict(desired.inputs))
        lines = self._changes(seen, desired, fields, fields.today)
        if seen and not seen.broken_creation:
            unfinished = "spared" in self._context.journal.memo and (
                seen.halted or any(instance.state != "started" for instance in seen.instances)
            )
            if self._parts.rollout.bad_update(seen):
                lines.append("~ repeat the update that failed")
            elif unfinished or (seen.instances and not seen.live_instances):
                lines.append("+ install or start the node instances that are not running")
            elif self._context.policy.force and not lines:
                lines.append("~ update again")
        return Diff(bool(lines), lines)

    def diff_rollback(self, seen: Deployment | None, to: Version) -> list[str]:
        desired, fields = self._parts.artifacts.desired_state(to, seen), SecretFields(self._context)
        return self._changes(seen, desired, fields, fields.values_in(dict(desired.inputs), to))

    def update_findings(self, seen: Deployment, desired: DesiredState) -> list[Finding]:
        parts, ours = self._parts, bool(self._context.journal.memo.get("withdrawn"))
        findings = preflight.findings(seen, desired, parts.manager.release, stopped_by_us=ours)
        return findings + parts.impact(seen, desired).data_loss()

    def _changes(
        self, seen: Deployment | None, desired: DesiredState, fields: SecretFields, new: SecretValues
    ) -> list[str]:
        masker = self._context.reporter.masker
        old = fields.values_in(dict(seen.inputs) if seen else {})
        return preflight.changes(
            seen,
            desired,
            self.managed(seen),
            lambda value: old.hides(value) or masker.is_secret(value),
            lambda value: new.hides(value) or masker.is_secret(value),
        )

    def managed(self, seen: Deployment | None) -> Sequence[str]:
        return VersionData.of(self._parts.rollout.identify(seen)).managed if seen else []
