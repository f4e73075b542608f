"""The `bosh` target."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from deployer.caching import cached_property
from deployer.contracts.context import Context
from deployer.contracts.protocols import Destroys, Prunes, Recreates, Target
from deployer.contracts.store import Location
from deployer.contracts.values import (
    Diff,
    Fence,
    Finding,
    Instance,
    Leftover,
    Observation,
    Recorded,
    Rendered,
    State,
    Version,
    digest,
)
from deployer.documents import read_text
from deployer.errors import Evidence, Failed, Invalid, NeedsAttention, Refused
from deployer.secret_fields import SecretFields
from deployer.targets.bosh import artifacts, cli_yaml, health, preflight, recreation
from deployer.targets.bosh.archive import ManifestArchive
from deployer.targets.bosh.comparison import Comparison
from deployer.targets.bosh.connection import find_connection
from deployer.targets.bosh.deployment import Deployment
from deployer.targets.bosh.director import Director
from deployer.targets.bosh.inputs import Inputs
from deployer.targets.bosh.logs import evidence_of
from deployer.targets.bosh.manifest import Manifest
from deployer.targets.bosh.observer import Observer
from deployer.targets.bosh.rollout import STOPPED, Rollout
from deployer.targets.bosh.settings import BoshSettings
from deployer.targets.bosh.store import ConfigStore, list_records
from deployer.targets.bosh.task_runner import require_done
from deployer.targets.bosh.uploads import Uploads


class BoshTarget(Target[BoshSettings], Prunes, Recreates, Destroys):
    settings_type = BoshSettings
    guards = preflight.GUARDS

    def __init__(self, settings: BoshSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._inputs = Inputs(settings, context)
        self._base: Manifest | None = None  # what was live before this run
        self._applying: Manifest | None = None  # until its task has succeeded
        self._deploys = False  # this command renders the manifest, and can deploy it

    @classmethod
    def settings_for_name(cls, name: str, namespace: str | None) -> BoshSettings:
        if namespace:
            raise Invalid("BOSH has no namespaces; choose the director with BOSH_ENVIRONMENT")
        return BoshSettings(manifest="", deployment=name)

    @classmethod
    def recognise(cls, path: Path) -> dict[str, Any] | None:
        with suppress(Invalid):
            document = cli_yaml.read(read_text(path), str(path))
            if document and isinstance(document.value, dict) and {"name", "instance_groups"} <= document.value.keys():
                return {"manifest": path}
        return None

    def render(self) -> Rendered:
        manifest, self._deploys = self._inputs.manifest, True
        return Rendered({"manifest.yml": manifest.text}, digest([manifest.id, self.settings.recreate]))

    def locate(self) -> Location:
        settings, context, name = self.settings, self.context, self._inputs.deployment
        context.sources.require_known(name)
        self._deployment = Deployment(self._director, context, name)
        self._store = ConfigStore(self._director, name)
        self._observer = Observer(self._deployment, context, settings.no_processes)
        self._archive = ManifestArchive(self._deployment, self._inputs, context)
        self._uploads = Uploads(self._deployment, context)
        self._comparison = Comparison(self._deployment, self._uploads, context)
        self._rollout = Rollout(self._deployment, self._archive, settings, context)
        url = self._director.url
        return Location(f"bosh {url} {name}", f"the deployment {name} on {url}", self._store, name)

    def records(self) -> Sequence[Recorded]:
        return self.context.retry.read(lambda: list_records(self._director))

    def settle(self) -> None:
        self._deployment.runner.settle()

    def live(self) -> Version | None:
        self._base = self._archive.stored()
        if self._base is None and self._deployment.exists():
            self.context.warn(f"{self._deployment.name} exists and may have VMs, but no deploy of it has succeeded")
        return self._base.version() if self._base else None

    def restore_point(self, live: Version) -> Version:
        self._archive.save(live)
        return live

    def preflight(self) -> Sequence[Finding]:
        uploaded = self._deployment.uploaded()
        wanted = self._uploads.pinned(self._inputs.manifest, uploaded)
        findings = preflight.variables(wanted, self.context.retry.read(self._director.has_config_server))
        findings += self._uploads.findings(wanted, uploaded, self.context.policy.follows)
        rows = self._observer.without_own_flags(self._observer.rows if self._base else self._deployment.rows())
        same = self._base is not None and self._base.id == wanted.id
        configs_changed = same and bool(self._comparison.by_director(wanted, self._base))
        changes = not same or configs_changed or self.context.policy.force
        everything = configs_changed or (changes and self.settings.recreate)
        if any(row.ignored for row in rows):
            before = None if everything else self._archive.on_ignored_instances(self._base)
            findings += preflight.ignored(rows, preflight.changed_groups(wanted, before, self._deployment.release))
        if changes and not self.context.allows("leave-stopped"):
            findings += preflight.skipped(preflight.stopped(rows, wanted, self.context.journal.memo.get(STOPPED, ())))
        return findings

    def diff(self) -> Diff:
        lines = self._comparison.changes(self._inputs.manifest, self._base)
        if not lines and self.context.journal.memo.get(STOPPED):
            lines.append("~ start the instances that a failed release left stopped")
        if not lines and (why := preflight.unconverged(self._deployment.history(), self._observer.rows)):
            lines.append(f"~ deploy the same manifest again, since {why}")
        return Diff(bool(lines) or self.context.policy.force, lines)

    def apply(self) -> Version:
        SecretFields(self.context, self._inputs.manifest.content).remember()
        self._applying = manifest = self._archive.add(self._uploads.upload_missing(self._inputs.manifest))
        self.context.journal.note(manifest.version())
        self._rollout.forward(manifest, self._base, self._comparison.configs)
        self._applying = None
        return manifest.version()

    def outside_changes(self, version: Version) -> Sequence[str]:
        stored = self._archive.stored()
        if stored is None:
            return [f"the deployment {self._deployment.name} was deleted"]
        lines = [] if stored.id == version.id else [f"someone has deployed {stored.version().label}"]
        rows = self._observer.without_own_flags(self._observer.rows or self._deployment.rows())
        if not self.context.allows("leave-stopped"):
            stopped = preflight.stopped(rows, stored, self.context.journal.memo.get(STOPPED, ()))
            lines += [f"{row.label} was {row.desired}" for row in stopped]
        why = preflight.unconverged(self._deployment.history(), rows)
        return [*lines, f"some instances may run another manifest, since {why}"] if why else lines

    def observe(self, version: Version) -> Observation:
        stored = self._archive.stored()
        if stored and stored.id == version.id:
            return health.judge(self._observer.look(stored, stored=True))
        if self._applying and self._applying.id == version.id and stored == self._base:
            return health.judge(self._observer.look(self._applying, stored=False))
        change = f"deployed {stored.version().label}" if stored else f"deleted {self._deployment.name}"
        return Observation(State.SUPERSEDED, f"someone else has {change}", "superseded")

    def diagnose(self, version: Version, suspects: Sequence[str]) -> Sequence[Evidence]:
        return evidence_of(self._deployment, self._applying or self._archive.stored(), suspects)

    def commit(self, version: Version) -> None:
        self._archive.save(version)
        self._observer.remember_processes()

    def preflight_rollback(self, to: Version) -> Sequence[Finding]:
        manifest, rows = self._archive.load(to), self._observer.without_own_flags(self._observer.rows)
        return [
            *self._uploads.findings(manifest, self._deployment.uploaded()),
            *preflight.ignored(rows, preflight.changed_groups(manifest, self._base, self._deployment.release)),
        ]

    def diff_rollback(self, to: Version) -> Sequence[str]:
        return self._comparison.changes(self._archive.load(to), self._base, to)

    def roll_back(self, failed: Version | None, to: Version) -> Version:
        self._applying = None
        self._rollout.back(
            self._archive.load(to), {failed.id if failed else None, self._base.id if self._base else None}
        )
        return to

    def withdraw(self, version: Version | None) -> None:
        stored = self._archive.stored()
        if stored and stored != self._base and (version is None or stored.id != version.id):
            raise NeedsAttention("superseded", f"someone else has deployed {stored.version().label}")
        self._rollout.withdraw(None if stored else self._applying)

    def leftovers(self, live: Version | None, earlier: Sequence[Version]) -> Sequence[Leftover]:
        deployment, uploaded = self._deployment, self._deployment.uploaded()
        usage = artifacts.Usage(
            deployment.name,
            live or self._uploads.pinned(self._inputs.manifest, uploaded).version(),
            earlier,
            deployment.runtime_releases(),
            self.context.retry.read(self._store.owned_by_others),
            self._observer.reason_not_to_prune(),
            preview=live is None,
        )
        return artifacts.leftovers(self.context.journal.owned, uploaded, usage)

    def remove(self, leftover: Leftover) -> None:
        self._deployment.delete_artifact(leftover.id)

    def fences_for(self, instance: Instance, observation: Observation) -> Sequence[Fence]:
        return recreation.fences(self._observer.rows, self._row(instance), self._observer.our_flags)

    def set_fence(self, fence: Fence, raised: bool) -> None:
        self._deployment.set_ignored(fence.id, raised)

    def recreate(self, instance: Instance, version: Version) -> None:
        row, history = self._row(instance), self._deployment.history()
        last = history.last_complete()
        recreation.recreate(self._deployment, row)
        if (
            last
            and not self._deploys
            and row.id in (history.outdated(last) if row.desired == "started" else last.not_installed)
        ):
            cause = f"task {last.id} skipped {instance.label}, so it may run the jobs of an earlier manifest"
            self.context.warn(f"{cause}. Deploy again to bring it up to date")

    def doomed(self) -> Sequence[str]:
        if not self._deployment.exists():
            return []
        rows = self._observer.without_own_flags(self._deployment.rows())
        if flagged := [row.name for row in rows if row.ignored]:
            cause = "the director deletes no deployment with ignored instances. Run `bosh unignore` on"
            raise Refused("ignored-instances", f"{cause} {', '.join(flagged)}")
        vms = sum(row.vm is not None for row in rows)
        return [f"the deployment {self._deployment.name} with its {vms} VMs; the director orphans its persistent disks"]

    def destroy(self) -> None:
        if self._deployment.exists():
            task = require_done(self._deployment.delete(force=self.context.allows("force-delete")), "delete-failed")
            if self._deployment.exists():
                raise Failed("delete-failed", f"task {task.id} is done, but {self._deployment.name} is still there")

    def run_errand(self, name: str, keep_alive: bool, instances: Sequence[str]) -> Sequence[tuple[str, int, str]]:
        """The ability that the `errand` check asks for."""
        return [
            (
                "/".join(map(str, (run.get("instance") or {}).values())) or name,
                run.get("exit_code", -1),
                "\n".join(filter(None, (run.get("stdout"), run.get("stderr")))),
            )
            for run in self._deployment.run_errand(name, keep_alive, instances)
        ]

    @cached_property
    def _director(self) -> Director:
        settings, sources = self.settings, self.context.sources
        sources.require_known(repr([settings.environment, settings.client, settings.client_secret, settings.ca_cert]))
        return Director(find_connection(settings, sources.base), self.context.hide, self.context.clock)

    def _row(self, instance: Instance) -> health.InstanceRow:
        return next(row for row in self._observer.rows if row.id == instance.id)
