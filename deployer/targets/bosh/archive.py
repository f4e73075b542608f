"""The manifests of this deployment: the one on the director, and earlier ones.

The director keeps only the last, so earlier ones are saved in the record, without their credentials.
"""

import base64
import json
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from deployer.contracts.context import Context
from deployer.contracts.values import Version
from deployer.errors import Refused
from deployer.targets.bosh.credentials import redact, restore
from deployer.targets.bosh.deployment import Deployment
from deployer.targets.bosh.inputs import Inputs
from deployer.targets.bosh.manifest import Manifest

_KEY = "manifests"
_BUDGET = 200_000  # characters; every write of the record repeats them
_FEWEST = 2


class ManifestArchive:
    def __init__(self, deployment: Deployment, inputs: Inputs, context: Context) -> None:
        self._deployment = deployment
        self._inputs = inputs
        self._journal = context.journal
        self._whole: dict[str, Manifest] = {}  # with their credentials, so only ever in memory

    def add(self, manifest: Manifest) -> Manifest:
        """Keep a manifest in memory for this command."""
        return self._whole.setdefault(manifest.id, manifest)

    def stored(self) -> Manifest | None:
        """The manifest on the director, as it was deployed.

        `bosh restart`, `start`, `stop` and `recreate` store the director's own rewrite of it, which is no new version.
        """
        found = self._deployment.manifest()
        if found is None:
            return None
        if found.rewritten:
            found = next((known for known in self._known(found) if found.is_rewrite_of(known)), found)
        return self.add(found)

    def on_ignored_instances(self, live: Manifest | None) -> Manifest | None:
        """What they run, as far as is known: not the stored manifest, if that came by a deploy that skipped them."""
        journal, last = self._journal, self._deployment.history().last_complete()
        verified = journal.last_good or next(reversed(journal.versions), None)
        if not (last and last.skipped_ignored and verified):
            return live
        with suppress(Refused):
            return self.load(verified)
        return None

    def save(self, version: Version) -> None:
        """Put a manifest that this command has seen into the record."""
        saved = self._saved()
        packed = saved.pop(version.id, None) or _pack(redact(self._whole[version.id].content, self._inputs.detector()))
        mentioned = {known.id for known in self._journal.versions}
        newest_first = [[version.id, packed], *([key, text] for key, text in saved.items() if key in mentioned)]
        while len(newest_first) > _FEWEST and sum(len(text) for _, text in newest_first) > _BUDGET:
            newest_first.pop()
        self._journal.remember(_KEY, newest_first)

    def load(self, version: Version) -> Manifest:
        """An earlier manifest, with the credentials that the live one or the plan's files still have."""
        self.stored()
        if version.id in self._whole:
            return self._whole[version.id]
        packed = self._saved().get(version.id)
        if packed is None:
            cause = f"the record no longer holds {version.label}. Run the plan as it was then"
            raise Refused("manifest-not-kept", cause)
        sources = [*(manifest.content for manifest in self._whole.values()), *self._inputs.credential_sources()]
        content, lacking = restore(_unpack(packed), sources)
        if Manifest(content).id != version.id:
            cause = (
                f"{version.label} needs credentials that the record does not hold: {', '.join(lacking[:10])}. "
                "Neither the live manifest nor the plan has the same values any more. "
                "Put the old values back in the plan's vars files or secrets, and roll back again"
            )
            raise Refused("missing-credential", cause)
        return self.add(Manifest(content))

    def _known(self, stored: Manifest) -> Iterator[Manifest]:
        """What the stored manifest may be a rewrite of, newest first."""
        yield from reversed(self._whole.values())
        for key, packed in self._saved().items():
            if (manifest := Manifest(restore(_unpack(packed), [stored.content])[0])).id == key:
                yield manifest

    def _saved(self) -> dict[str, str]:
        return dict(self._journal.memo.get(_KEY, []))


def _pack(content: Any) -> str:
    return base64.b64encode(zlib.compress(json.dumps(content).encode())).decode()


def _unpack(packed: str) -> Any:
    return json.loads(zlib.decompress(base64.b64decode(packed)))
