"""What deploying a manifest would change."""

from typing import Any

from deployer.contracts.context import Context
from deployer.contracts.values import Version
from deployer.secret_fields import SecretFields
from deployer.targets.bosh.deployment import Deployment
from deployer.targets.bosh.diff import format_diff
from deployer.targets.bosh.manifest import Manifest
from deployer.targets.bosh.uploads import Uploads


class Comparison:
    def __init__(self, deployment: Deployment, uploads: Uploads, context: Context) -> None:
        self.configs: dict[str, Any] | None = None  # the cloud and runtime configs that the last diff was made with
        self._deployment = deployment
        self._uploads = uploads
        self._context = context

    def changes(self, manifest: Manifest, live: Manifest | None, earlier: Version | None = None) -> list[str]:
        """`earlier` is the manifest's version, if it comes from the record and not from the plan."""
        uploaded = self._deployment.uploaded()
        wanted = self._uploads.pinned(manifest, uploaded)
        lines = self.by_director(wanted, live, earlier)
        if not lines and (live is None or live.id != wanted.id):
            lines.append(f"~ {wanted.version().label}")
        uploads = self._uploads.pending(wanted, uploaded) if lines else []
        return [*(f"+ upload the {entry.label}" for entry in uploads), *lines]

    def by_director(self, wanted: Manifest, live: Manifest | None, earlier: Version | None = None) -> list[str]:
        """It covers the cloud and runtime configs too."""
        answer = self._deployment.diff(wanted)
        self.configs = answer.get("context")
        if answer.get("error"):  # it comes with status 200 and an empty diff
            self._context.warn(f"the director could not compare the manifests: {str(answer['error'])[:300]}")
            return ["~ changes that the director could not list"]
        fields = SecretFields(self._context, None if earlier else wanted.content)
        old = fields.values_in(live.content if live else {})
        return format_diff(answer["diff"], old, fields.values_in(wanted.content, earlier) if earlier else fields.today)
