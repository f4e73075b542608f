"""The `cloudify` target."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deployer.caching import cached_property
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
from deployer.errors import Evidence, Invalid, NeedsAttention, Refused
from deployer.messages import join_names
from deployer.quoting import to_json
from deployer.secret_fields import SecretFields
from deployer.targets.cloudify import health, preflight
from deployer.targets.cloudify.blueprint import files_with_secrets, find_main_file, read_blueprint
from deployer.targets.cloudify.connection import resolve
from deployer.targets.cloudify.guards import GUARDS
from deployer.targets.cloudify.inputs import missing, plan_inputs, read_inputs
from deployer.targets.cloudify.model import LIFECYCLE, Deployment
from deployer.targets.cloudify.preview import Preview
from deployer.targets.cloudify.sensitive import secrets_in
from deployer.targets.cloudify.settings import ID, CloudifySettings
from deployer.targets.cloudify.versions import DesiredState, VersionData, make_version, runs, with_stored

if TYPE_CHECKING:
    from deployer.targets.cloudify.client import Client
    from deployer.targets.cloudify.parts import Parts


class CloudifyTarget(Target[CloudifySettings], Prunes, Recreates, Destroys):
    settings_type = CloudifySettings
    guards = GUARDS

    _parts: "Parts"
    _before: Deployment | None = None  # as `live` last saw it
    _latest: Deployment | None = None
    _secret_files: Sequence[str] = ()
    _unproven: Sequence[str] = ()
    _deploys = False  # this command renders the step, as `recover` does not

    @classmethod
    def settings_for_name(cls, name: str, namespace: str | None) -> CloudifySettings:
        """The namespace is the tenant."""
        return CloudifySettings.model_construct(blueprint="", deployment=name, tenant=namespace)

    @classmethod
    def recognise(cls, path: Path) -> dict[str, Any] | None:
        return {"blueprint": main} if (main := find_main_file(path)) else None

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
        lacking = missing(self._given, blueprint.declared)
        advice = [f"the blueprint's input `{name}` has no default, and is not given" for name in lacking]
        files = {"inputs.json": to_json(self._given) + "\n"}
        if not blueprint.packed:
            text = blueprint.files[blueprint.main_file].content.decode()
            files |= {blueprint.main_file: text, "uploaded files": "".join(f"{n}\n" for n in sorted(blueprint.files))}
            self._secret_files = files_with_secrets(blueprint, mask)
            if self._secret_files:
                names = join_names(self._secret_files)
                advice.append(f"a secret is in {names}, and the whole tenant can read a blueprint's files")
        for secret in secrets_in(self._given):
            self.context.hide(secret)
        return Rendered(files, digest([self._name, blueprint.digest, self._given]), advice)

    def parsed_input(self) -> Any:
        return [self._name, self._blueprint.parsed_content, self._given]

    def locate(self) -> Location:
        from deployer.targets.cloudify.parts import Parts  # imports requests, which `validate` does without

        client, name = self._client, self._name
        self._parts = Parts(client, name, self.context)
        self._preview = Preview(self._parts, self.context)
        url, tenant = client.connection.url, client.connection.tenant
        label = f"the deployment {name} of {tenant}"
        return Location(f"cloudify {url} {tenant} {name}", label, self._parts.store, name, tenant)

    def records(self) -> Sequence[Recorded]:
        """Those of one tenant."""
        from deployer.targets.cloudify.store import list_records

        return self.context.retry.read(lambda: list_records(self._client))

    @cached_property
    def _client(self) -> "Client":
        from deployer.targets.cloudify.client import Client

        return Client(resolve(self.settings, self.context.sources), self.context)

    def settle(self) -> None:
        self._parts.workflows.await_idle()

    def live(self) -> Version | None:
        self._before = self._latest = seen = self._parts.manager.look()
        return self._parts.rollout.identify(seen) if seen and (seen.live_instances or seen.active) else None

    def preflight(self) -> Sequence[Finding]:
        seen, parts, blueprint = self._before, self._parts, self._blueprint
        # A secret in the main file was put there on purpose, by its template.
        stray = [name for name in self._secret_files if name != blueprint.main_file]
        is_new = stray and not parts.artifacts.has_blueprint(blueprint.id_for(self._name))
        findings = preflight.secret_files(stray) if is_new else []
        if seen is None or not self.diff().changed:
            return findings
        desired, foreign = self._desired(seen), parts.rollout.foreign_bad_update(seen)
        findings += self._preview.update_findings(seen, desired)
        findings += preflight.kept_inputs(seen, desired, self._preview.managed(seen))
        return [*findings, preflight.after_foreign_failure(seen, desired, foreign)] if foreign else findings

    def diff(self) -> Diff:
        return self._preview.diff(self._before, self._desired(self._before))

    def apply(self) -> Version:
        parts, journal = self._parts, self.context.journal
        again = self.context.policy.force and journal.noted is None
        parts.artifacts.upload(self._blueprint, self._blueprint.id_for(self._name))
        seen = parts.workflows.await_idle()
        desired = self._desired(seen)
        if seen and seen.live_instances and not desired.is_stored_in(seen):
            self._require_no_newer_change(seen, [parts.rollout.identify(self._before)] if self._before else [])
        if seen:
            impact = parts.impact(seen, desired)  # only now has the manager parsed a new blueprint
            if (lost := impact.data_loss()) and not self.context.allows("delete-data"):
                cause = "\n".join(finding.message for finding in lost)
                raise Refused("delete-data", f"{cause}\nTo lose that data: --allow delete-data")
            self._unproven = [*self._unproven, *impact.unrun_scripts(self._blueprint.archive())]
            if foreign := parts.rollout.foreign_bad_update(seen):
                self._unproven.append(
                    f"someone's update {foreign.id} failed, and may have left nodes on an old version"
                )
        SecretFields(self.context, dict(desired.inputs)).remember()
        journal.note(desired.version)
        return parts.rollout.converge(seen, desired, again=again)

    def observe(self, version: Version) -> Observation:
        parts = self._parts
        self._latest = seen = parts.manager.look()
        verdict = health.judge(seen, version, parts.rollout.bad_update(seen) if seen else None)
        if parts.manager.client.watching or self.context.journal.unfinished:
            return verdict
        # Nobody has just changed it, and watching the manager's states for longer would show nothing new.
        return replace(verdict, stable_for=0.0)

    def prove(self, version: Version, observation: Observation) -> Sequence[str]:
        return self._unproven

    def outside_changes(self, version: Version) -> Sequence[str]:
        return health.outside_changes(self._parts.manager.look(), version)

    def diagnose(self, version: Version, suspects: Sequence[str]) -> Sequence[Evidence]:
        executions = [e for e in self._parts.manager.executions() if e.workflow in LIFECYCLE]
        return self._parts.workflows.events.evidence(executions[-1]) if executions else []

    def commit(self, version: Version) -> None:
        if self._latest and runs(version, self._latest):
            self._parts.artifacts.save_inputs(version, self._latest.inputs)
        self._parts.rollout.finish()

    def preflight_rollback(self, to: Version) -> Sequence[Finding]:
        desired = self._parts.artifacts.desired_state(to, self._before)
        return self._preview.update_findings(self._before, desired) if self._before else []

    def diff_rollback(self, to: Version) -> Sequence[str]:
        return self._preview.diff_rollback(self._before, to)

    def roll_back(self, failed: Version | None, to: Version) -> Version:
        self._unproven = ()
        seen = self._cancel_and_wait()
        if seen and not self._parts.rollout.bad_update(seen):
            self._require_no_newer_change(seen, [to, *filter(None, [failed])])
        return self._parts.rollout.converge(seen, self._parts.artifacts.desired_state(to, seen))

    def withdraw(self, version: Version | None) -> None:
        if version and (seen := self._cancel_and_wait()) and seen.live_instances:
            self._require_no_newer_change(seen, [version])
            self._parts.rollout.stop(seen)
            self.context.warn(f"{seen.id} keeps its resources and data; `deployer destroy` removes them")

    def leftovers(self, live: Version | None, earlier: Sequence[Version]) -> Sequence[Leftover]:
        return self._parts.artifacts.leftovers(
            [live or self._desired(self._before).version], earlier, leaving=live is None
        )

    def remove(self, leftover: Leftover) -> None:
        self._parts.artifacts.remove(leftover.id)

    def data_at_risk(self, instance: Instance) -> str | None:
        return health.heal_risk(self._latest, instance.id, planned=self._deploys) if self._latest else None

    def recreate(self, instance: Instance, version: Version) -> None:
        seen = self._cancel_and_wait()
        if seen is None:
            raise Refused("missing", f"the deployment {self._name} has gone")
        if instance.id in seen.halted:
            self._parts.rollout.start(seen, [instance.id])
        else:
            self._parts.rollout.heal(seen, instance.id)

    def doomed(self) -> Sequence[str]:
        seen = self._parts.manager.look()
        lines = []
        if seen:
            live = [instance.describe() for instance in seen.live_instances]
            resources = f", and the resources of {join_names(live, 20)}" if live else ""
            lines.append(f"the deployment {seen.id}{resources}")
        return [*lines, *(item.label for item in self._parts.artifacts.unused(leaving=True))]

    def destroy(self) -> None:
        self._parts.teardown.destroy()
        self._parts.artifacts.remove_unused()

    def _desired(self, seen: Deployment | None) -> DesiredState:
        blueprint_id = self._blueprint.id_for(self._name)
        stored = seen.inputs if seen and not seen.broken_creation else {}
        sent, managed = plan_inputs(self._given, self._blueprint.declared, stored, self._preview.managed(seen))
        version = make_version(blueprint_id, self._given, sent, managed)
        if seen and (current := self._parts.rollout.identify(seen)).id == version.id:
            version = with_stored(version, VersionData.of(current).stored)
        return DesiredState(version, sent)

    def _cancel_and_wait(self) -> Deployment | None:
        self._parts.workflows.cancel_own()
        return self._parts.workflows.await_idle()

    def _require_no_newer_change(self, seen: Deployment, expected: Sequence[Version]) -> None:
        ours = [*expected, *self.context.journal.versions]
        if not any(runs(version, seen) for version in ours) and not self.context.allows("newer-change"):
            raise NeedsAttention("superseded", f"someone has changed {seen.id} meanwhile; it has {seen.blueprint}")
