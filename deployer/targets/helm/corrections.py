"""A revision's manifest, corrected for one Helm command in a way that can be undone. Nothing here does I/O.

Helm works out a change from two stored manifests, and has no option to leave an object out or to take one in.
So deployer edits them before Helm starts, and puts them back once Helm has read them. All that this takes is
in the text itself, so that any later run can do it after a kill.
"""

import json
import re
from collections.abc import Iterable

from deployer.targets.helm.parts import SEPARATOR, Part, joined, parts_of

_HEADER = re.compile(r"# deployer corrected revision (\d+), version (\w+)\n")
_LEFT_OUT = re.compile(r'\n# deployer left out (".*")\n')
_ADDED = "\n---\n# deployer added the rest\n"
_SAME_AS = re.compile(r"# deployer version (\w+)\n")


def standing_for(id: str, manifest: str) -> str:
    """A manifest that counts as that version, although its text differs."""
    return f"# deployer version {id}\n{manifest}"


def given_id(manifest: str) -> str | None:
    found = _SAME_AS.match(manifest)
    return found[1] if found else None


def corrected(manifest: str, number: int, id: str, wanted: Iterable[Part]) -> str:
    """A text in which Helm finds the wanted objects, and those of the manifest that have no name."""
    missing, documents = {part.text: part for part in wanted}, []
    for document in SEPARATOR.split(manifest):
        stays = missing.pop(document.strip("\n"), None) or not parts_of(document, lambda secret: None)
        documents.append(document if stays else f"\n# deployer left out {json.dumps(document)}\n")
    header = f"# deployer corrected revision {number}, version {id}\n"
    return header + "---".join(documents) + _ADDED + joined(missing.values())


def settled(manifest: str, number: int) -> str:
    """A corrected revision's own text. A rollback copies the correction, and its copy keeps what was applied."""
    if (header := _HEADER.match(manifest)) is None:
        return manifest
    kept, _, added = manifest[header.end() :].rpartition(_ADDED)
    if int(header[1]) == number:
        return _LEFT_OUT.sub(lambda found: str(json.loads(found[1])), kept)
    documents = [document for document in SEPARATOR.split(kept) if not _LEFT_OUT.fullmatch(document)]
    return standing_for(header[2], _SAME_AS.sub("", "---".join(documents)).rstrip("\n") + "\n" + added)
