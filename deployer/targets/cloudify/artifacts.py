"""Upload, keep and prune what rollbacks need: the blueprints, and each version's inputs in a secret."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from deployer.contracts.context import Context
from deployer.contracts.values import Leftover, Observation, State, Version
from deployer.errors import Failed, Invalid, Refused, Unreachable
from deployer.messages import join_names
from deployer.targets.cloudify.blueprint import Blueprint
from deployer.targets.cloudify.client import ApiError, path
from deployer.targets.cloudify.manager import Manager, upload_failed
from deployer.targets.cloudify.model import Deployment
from deployer.targets.cloudify.sensitive import is_secret, secrets_in
from deployer.targets.cloudify.store import secret_route
from deployer.targets.cloudify.versions import DesiredState, VersionData, has_inputs_of


class Artifacts:
    def __init__(self, manager: Manager, context: Context) -> None:
        self._manager = manager
        self._context = context
        self._saved: dict[str, Mapping[str, Any]] = {}

    def upload(self, blueprint: Blueprint, blueprint_id: str) -> None:
        """No deployment is touched yet, so trouble here is a refusal rather than a failure."""
        route = path("blueprints", blueprint_id)

        def look() -> Observation:
            found = self._manager.find(route) or {"state": "failed_uploading", "error": "someone deleted it"}
            state = found.get("state") or "uploaded"
            if state == "invalid":
                raise Invalid(f"the manager finds the blueprint invalid: {found.get('error')}")
            if upload_failed(found):
                return Observation(State.FAILED, f"the blueprint's upload is {state}: {found.get('error')}")
            verdict = State.HEALTHY if state == "uploaded" else State.PROGRESSING
            return Observation(verdict, f"the blueprint {blueprint_id} is {state}", progress=state)

        try:
            if not self.has_blueprint(blueprint_id):
                self._context.journal.own([f"blueprint:{blueprint_id}"])
                self._manager.upload(blueprint_id, blueprint.main_file, blueprint.archive())
            self._context.wait(look)
        except ApiError as error:
            if error.code != "invalid_blueprint_error":
                raise
            raise Invalid(error.cause) from error
        except Failed as failure:
            raise Refused("upload-failed", failure.cause) from failure

    def has_blueprint(self, blueprint_id: str) -> bool:
        found = self._manager.find(path("blueprints", blueprint_id))
        return found is not None and not upload_failed(found)

    def save_inputs(self, version: Version, inputs: Mapping[str, Any]) -> None:
        if self._saved.get(version.id) == inputs:
            return
        journal, key = self._context.journal, f"inputs:{version.id}"
        journal.own([key])
        if self._context.policy.local_state:
            # A local record does without the secret inputs, and without those that the plan did not set.
            masker, managed = self._context.reporter.masker, VersionData.of(version).managed
            public = {k: v for k, v in inputs.items() if k in managed and not (masker.is_secret(v) or is_secret(k, v))}
            journal.remember(key, public)
        else:
            self._manager.put_secret(self._route(key), json.dumps(inputs, sort_keys=True))
        self._saved[version.id] = inputs

    def desired_state(self, version: Version, deployment: Deployment | None) -> DesiredState:
        """What puts an earlier version back."""
        data = VersionData.of(version)
        if self._manager.find(path("blueprints", data.blueprint)) is None:
            raise Refused("blueprint-gone", f"the blueprint {data.blueprint} is no longer on the manager")
        inputs = self._saved.get(version.id) or self._read_inputs(version)
        if inputs is None:
            stored = deployment.inputs if deployment else {}
            inputs = {name: stored[name] for name in data.keys if name in stored}
            inputs |= self._context.journal.memo.get(f"inputs:{version.id}", {})
            if not has_inputs_of(version, inputs):
                route = self._route(f"inputs:{version.id}")
                cause = f"some inputs of {version.label} have changed since, and /{route} does not hold them"
                raise Refused("inputs-gone", f"{cause}. Run the plan with that version's variables and secrets")
        for secret in secrets_in(inputs):
            self._context.hide(secret)
        return DesiredState(version, inputs)

    def leftovers(self, live: Collection[Version], earlier: Collection[Version], leaving: bool) -> list[Leftover]:
        """`leaving` means that this deployment is about to move on from its blueprint."""
        needed, wanted = _keys(live), _keys(earlier)
        found = []
        for key in sorted(self._context.journal.owned):
            kind, _, name = key.partition(":")
            label = f"the blueprint {name}" if kind == "blueprint" else f"the saved inputs {name[:6]}"
            gone, reason = self._use_of(name, leaving) if kind == "blueprint" and key not in needed else (False, None)
            found.append(Leftover(key, label, False, key in needed, key in wanted, reason, gone=gone))
        return found

    def unused(self, *, leaving: bool) -> list[Leftover]:
        """What `destroy` can remove."""
        items = self.leftovers((), (), leaving=leaving)
        for item in items:
            if item.kept_because:
                self._context.warn(f"kept {item.label}: {item.kept_because}")
        return [item for item in items if not (item.gone or item.kept_because)]

    def remove_unused(self) -> None:
        for item in self.unused(leaving=False):
            try:
                self.remove(item.id)
            except Unreachable:
                raise
            except Refused as refusal:
                self._context.warn(f"kept {item.label}: {refusal.cause}")

    def remove(self, key: str) -> None:
        """Never with force: the manager refuses a blueprint that a deployment or another blueprint uses."""
        if key in self._context.journal.memo:
            self._context.journal.remember(key, None)
        else:
            self._manager.delete(self._route(key))

    def _route(self, key: str) -> str:
        kind, _, name = key.partition(":")
        return path("blueprints", name) if kind == "blueprint" else secret_route(f"inputs-{name}", self._manager.name)

    def _read_inputs(self, version: Version) -> Mapping[str, Any] | None:
        try:
            inputs = json.loads((self._manager.find(self._route(f"inputs:{version.id}")) or {})["value"])
        except (ApiError, KeyError, ValueError):
            return None
        return inputs if isinstance(inputs, dict) else None

    def _use_of(self, blueprint: str, leaving: bool) -> tuple[bool, str | None]:
        """Whether it is gone, and why it must stay."""
        try:
            if self._manager.find(path("blueprints", blueprint)) is None:
                return True, None
            users = [name for name in self._manager.users_of(blueprint) if not (leaving and name == self._manager.name)]
        except (ApiError, Unreachable) as error:
            return False, f"its users cannot be listed: {error.cause}"
        return False, f"the deployment {join_names(users)} uses it" if users else None


def _keys(versions: Collection[Version]) -> Sequence[str]:
    return [key for v in versions for key in (f"blueprint:{VersionData.of(v).blueprint}", f"inputs:{v.id}")]
