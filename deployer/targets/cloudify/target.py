"""The `cloudify` target."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deployer.contracts.protocols import Destroys, Prunes, Recreates, Target
from deployer.contracts.store import Location
from deployer.contracts.values import (
    Diff,
    Finding,
    Instance,
    Leftover,
    Observation,
    Recorded,
    Rendered,
    Version,
    digest,
)
from deployer.documents import read_text
from deployer.errors import Evidence, Invalid, NeedsAttention, Refused, Unreachable
from deployer.quoting import to_json
from deployer.targets.cloudify import health, preflight
from deployer.targets.cloudify.blueprint import files_with_secrets, read_blueprint
from deployer.targets.cloudify.connection import resolve
from deployer.targets.cloudify.guards import GUARDS
from deployer.targets.cloudify.inputs import missing, plan_inputs, read_inputs
from deployer.targets.cloudify.model import LIFECYCLE, Deployment, join_names
from deployer.targets.cloudify.sensitive import secrets_in
from deployer.targets.cloudify.settings import ID, CloudifySettings
from deployer.targets.cloudify.versions import DesiredState, make_version, runs

if TYPE_CHECKING:
    from deployer.targets.cloudify.client import Client
    from deployer.targets.cloudify.services import Services


class CloudifyTarget(Target[CloudifySettings], Prunes, Recreates, Destroys):
    settings_type = CloudifySettings
    guards = GUARDS

    _services: "Services"
    _before: Deployment | None = None  # as `live` last saw it
    _latest: Deployment | None = None
    _deploys = False  # this command renders the step, as `recover` does not

    @classmethod
    def settings_for_name(cls, name: str, namespace: str | None) -> CloudifySettings:
        """The namespace is the tenant."""
        return CloudifySettings.model_construct(blueprint="", deployment=name, tenant=namespace)

    @classmethod
    def recognise(cls, path: Path) -> dict[str, Any] | None:
        main = path / "blueprint.yaml" if path.is_dir() else path
        if main.is_file() and main.name.removesuffix(".j2").endswith((".yaml", ".yml")):
            lines = read_text(main).splitlines()
            if any(line.startswith("tosca_definitions_version") and "cloudify_dsl" in line for line in lines):
                return {"blueprint": main}
        return None

    @property
    def _name(self) -> str:
        name = self.settings.deployment or self.context.plan
        self.context.sources.require_known(name)
        if not ID.fullmatch(name):
            raise Invalid(f"`{name}` cannot be a deployment's ID: use letters, digits, `-`, `.` and `_`")
        return name

    def render(self) -> Rendered:
        sources, mask = self.context.sources, self.context.reporter.masker.text
        self._blueprint = blueprint = read_blueprint(self.settings, sources, mask)
        self._given, self._deploys = read_inputs(self.settings, sources, blueprint.declared), True
        advice = [f"the blueprint's input `{name}` has no default, and is not given" for name in self._lacking()]
        files = {"inputs.json": to_json(self._given) + "\n"}
        if not blueprint.packed:
            text = blueprint.files[blueprint.main_file].content.decode()
            files |= {blueprint.main_file: text, "uploaded files": "".join(f"{n}\n" for n in sorted(blueprint.files))}
            if with_secrets := files_with_secrets(blueprint, mask):
                advice.append(
                    f"a secret is in {join_names(with_secrets)}, and the whole tenant can read a blueprint's files"
                )
        for secret in secrets_in(self._given):
            self.context.hide(secret)
        return Rendered(files, digest([self._name, blueprint.digest, self._given]), advice)

    def _lacking(self) -> list[str]:
        return missing(self._given, self._blueprint.declared)

    def locate(self) -> Location:
        from deployer.targets.cloudify.services import Services  # imports requests, which `validate` does without

        client, name = self._client, self._name
        self._services = Services(client, name, self.context)
        url, tenant = client.connection.url, client.connection.tenant
        label = f"the deployment {name} of {tenant}"
        return Location(f"cloudify {url} {tenant} {name}", label, self._services.store, name, tenant)

    def records(self) -> Sequence[Recorded]:
        """Those of one tenant."""
        from deployer.targets.cloudify.store import list_records

        return self.context.retry.read(lambda: list_records(self._client))

    @cached_property
    def _client(self) -> "Client":
        from deployer.targets.cloudify.client import Client

        return Client(resolve(self.settings, self.context.sources), self.context)

    def settle(self) -> None:
        self._services.workflows.await_idle()

    def live(self) -> Version | None:
        self._before = self._latest = seen = self._services.manager.look()
        return self._services.rollout.identify(seen) if seen and (seen.live_instances or seen.active) else None

    def preflight(self) -> Sequence[Finding]:
        seen, manager = self._before, self._services.manager
        if seen is None or not self.diff().changed:
            return []
        desired, ours = self._desired(seen), bool(self.context.journal.memo.get("withdrawn"))
        kept = sorted(set(self._managed(seen)).intersection(seen.inputs).difference(desired.version.data["managed"]))
        same_blueprint = seen.blueprint == desired.blueprint
        stale = Finding(
            "input-kept", f"the manager keeps the old value of {join_names(kept)}; give it one", warning=True
        )
        foreign = self._services.rollout.foreign_bad_update(seen)
        return [
            *preflight.findings(seen, desired, manager.release, stopped_by_us=ours),
            *([preflight.after_foreign_failure(seen, desired, foreign)] if foreign else []),
            *([stale] if kept and same_blueprint else []),
        ]

    def diff(self) -> Diff:
        seen = self._before
        lines = preflight.changes(seen, self._desired(seen), self._managed(seen), self.context.reporter.masker.text)
        if seen and not seen.broken_creation:
            unfinished = "spared" in self.context.journal.memo and (
                seen.halted or any(instance.state != "started" for instance in seen.instances)
            )
            if self._services.rollout.bad_update(seen):
                lines.append("~ repeat the update that failed")
            elif unfinished or (seen.instances and not seen.live_instances):
                lines.append("+ install or start the node instances that are not running")
            elif self.context.policy.force and not lines:
                lines.append("~ update again")
        return Diff(bool(lines), lines)

    def apply(self) -> Version:
        services, journal = self._services, self.context.journal
        again = self.context.policy.force and journal.noted is None
        services.artifacts.upload(self._blueprint, self._blueprint.id_for(self._name))
        seen = services.workflows.await_idle()
        desired = self._desired(seen)
        if seen and seen.live_instances and not desired.is_stored_in(seen):
            self._require_no_newer_change(seen, [services.rollout.identify(self._before)] if self._before else [])
        journal.note(desired.version)
        return services.rollout.converge(seen, desired, again=again)

    def observe(self, version: Version) -> Observation:
        services = self._services
        self._latest = seen = services.manager.look()
        verdict = health.judge(seen, version, services.rollout.bad_update(seen) if seen else None)
        if services.manager.client.watching or self.context.journal.unfinished:
            return verdict
        # Nobody has just changed it, and watching the manager's states for longer would show nothing new.
        return replace(verdict, stable_for=0.0)

    def diagnose(self, version: Version, suspects: Sequence[str]) -> Sequence[Evidence]:
        executions = [e for e in self._services.manager.executions() if e.workflow in LIFECYCLE]
        return self._services.workflows.events.evidence(executions[-1]) if executions else []

    def commit(self, version: Version) -> None:
        if self._latest and runs(version, self._latest):
            self._services.artifacts.save_inputs(version, self._latest.inputs)
        self._services.rollout.finish()

    def preflight_rollback(self, to: Version) -> Sequence[Finding]:
        seen, ours = self._before, bool(self.context.journal.memo.get("withdrawn"))
        desired = self._services.artifacts.desired_state(to, seen)
        return preflight.findings(seen, desired, self._services.manager.release, stopped_by_us=ours) if seen else []

    def roll_back(self, failed: Version | None, to: Version) -> Version:
        seen = self._cancel_and_wait()
        if seen and not self._services.rollout.bad_update(seen):
            self._require_no_newer_change(seen, [to, *filter(None, [failed])])
        return self._services.rollout.converge(seen, self._services.artifacts.desired_state(to, seen))

    def withdraw(self, version: Version | None) -> None:
        if version and (seen := self._cancel_and_wait()) and seen.live_instances:
            self._require_no_newer_change(seen, [version])
            self._services.rollout.stop(seen)
            self.context.warn(f"{seen.id} keeps its resources and data; `deployer destroy` removes them")

    def leftovers(self, live: Version | None, earlier: Sequence[Version]) -> Sequence[Leftover]:
        return self._services.artifacts.leftovers(
            [live or self._desired(self._before).version], earlier, leaving=live is None
        )

    def remove(self, leftover: Leftover) -> None:
        self._services.artifacts.remove(leftover.id)

    def data_at_risk(self, instance: Instance) -> str | None:
        return health.heal_risk(self._latest, instance.id, planned=self._deploys) if self._latest else None

    def recreate(self, instance: Instance, version: Version) -> None:
        seen = self._cancel_and_wait()
        if seen is None:
            raise Refused("missing", f"the deployment {self._name} has gone")
        if instance.id in seen.halted:
            self._services.rollout.start(seen, [instance.id])
        else:
            self._services.rollout.heal(seen, instance.id)

    def doomed(self) -> Sequence[str]:
        seen = self._services.manager.look()
        lines = []
        if seen:
            live = [instance.describe() for instance in seen.live_instances]
            resources = f", and the resources of {join_names(live, 20)}" if live else ""
            lines.append(f"the deployment {seen.id}{resources}")
        return [*lines, *(item.label for item in self._unused_artifacts(leaving=True))]

    def destroy(self) -> None:
        self._services.teardown.destroy()
        for item in self._unused_artifacts(leaving=False):
            try:
                self._services.artifacts.remove(item.id)
            except Unreachable:
                raise
            except Refused as refusal:
                self.context.warn(f"kept {item.label}: {refusal.cause}")

    def _unused_artifacts(self, *, leaving: bool) -> list[Leftover]:
        items = self._services.artifacts.leftovers((), (), leaving=leaving)
        for item in items:
            if item.kept_because:
                self.context.warn(f"kept {item.label}: {item.kept_because}")
        return [item for item in items if not (item.gone or item.kept_because)]

    def _managed(self, seen: Deployment | None) -> Sequence[str]:
        return list(self._services.rollout.identify(seen).data["managed"]) if seen else []

    def _desired(self, seen: Deployment | None) -> DesiredState:
        blueprint_id = self._blueprint.id_for(self._name)
        stored = seen.inputs if seen and not seen.broken_creation else {}
        sent, managed = plan_inputs(self._given, self._blueprint.declared, stored, self._managed(seen))
        version = make_version(blueprint_id, self._given, sent, managed)
        if seen and (current := self._services.rollout.identify(seen)).id == version.id and "stored" in current.data:
            version = replace(version, data={**version.data, "stored": current.data["stored"]})
        return DesiredState(version, sent)

    def _cancel_and_wait(self) -> Deployment | None:
        self._services.workflows.cancel_own()
        return self._services.workflows.await_idle()

    def _require_no_newer_change(self, seen: Deployment, expected: Sequence[Version]) -> None:
        ours = [*expected, *self.context.journal.versions]
        if not any(runs(version, seen) for version in ours) and not self.context.allows("newer-change"):
            raise NeedsAttention("superseded", f"someone has changed {seen.id} meanwhile; it has {seen.blueprint}")
