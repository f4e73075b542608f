"""Earlier manifests, kept in the record without their credentials. The director keeps only the last."""

import base64
import json
import zlib
from collections.abc import Iterable
from typing import Any

from deployer.contracts.context import Journal
from deployer.contracts.values import Version
from deployer.errors import Refused
from deployer.targets.bosh.credentials import CredentialDetector, redact, restore
from deployer.targets.bosh.manifest import Manifest

_KEY = "manifests"
_BUDGET = 200_000  # characters; every write of the record repeats them
_FEWEST = 2


def save(journal: Journal, manifest: Manifest, detector: CredentialDetector) -> None:
    saved = dict(journal.memo.get(_KEY, []))
    packed = saved.pop(manifest.id, None) or _pack(redact(manifest.content, detector))
    mentioned = {version.id for version in journal.versions}
    newest_first = [[manifest.id, packed], *([key, text] for key, text in saved.items() if key in mentioned)]
    while len(newest_first) > _FEWEST and sum(len(text) for _, text in newest_first) > _BUDGET:
        newest_first.pop()
    journal.remember(_KEY, newest_first)


def load(journal: Journal, version: Version, credential_sources: Iterable[Any]) -> Manifest:
    """`places` are searched for the credentials."""
    packed = dict(journal.memo.get(_KEY, [])).get(version.id)
    if packed is None:
        raise Refused("manifest-not-kept", f"the record no longer holds {version.label}. Run the plan as it was then")
    content, lacking = restore(json.loads(zlib.decompress(base64.b64decode(packed))), credential_sources)
    manifest = Manifest(content)
    if manifest.id != version.id:
        cause = (
            f"{version.label} needs credentials that the record does not hold: {', '.join(lacking[:10])}. "
            "Neither the live manifest nor the plan has the same values any more. "
            "Put the old values back in the plan's vars files or secrets, and roll back again"
        )
        raise Refused("missing-credential", cause)
    return manifest


def _pack(content: Any) -> str:
    return base64.b64encode(zlib.compress(json.dumps(content).encode())).decode()
