"""Looking for a secret in all that the runs of a test printed, stored, or gave to another program."""

import base64
import re
import shlex
import shutil
import zlib
from contextlib import suppress

from integration.secrets.managers import add_to_path


def readable(text):
    """With whatever in it is base64, perhaps of something compressed, decoded."""
    parts = [text]
    for word in re.findall(r"[\w+/]{12,}={0,2}", text):
        with suppress(ValueError):
            data = base64.b64decode(word)
            with suppress(zlib.error):
                data = zlib.decompress(data)
            parts.append(readable(data.decode()))
    return "\n".join(parts)


class Traces:
    def __init__(self, project):
        self.project, self.folder = project, project.path.parent
        (self.folder / "tmp").mkdir()
        project.env["TMPDIR"] = str(self.folder / "tmp")

    def watch(self, program):
        """Notes its arguments, and the temporary files that exist as it starts. Its output must go to a pipe."""
        real, shim = shutil.which(program, path=self.project.env["PATH"]), self.folder / "shims" / program
        shim.parent.mkdir(exist_ok=True)
        notes = shlex.quote(str(self.folder / "watched"))
        shim.write_text(
            f'#!/bin/sh\necho {program} "$@" >>{notes}\n'
            f'find "$TMPDIR" -type f -exec cat {{}} + >>{notes} 2>/dev/null\n'
            '[ -p /dev/stdout ] || { echo "its output goes to a file" >&2; exit 1; }\n'
            f'exec {shlex.quote(real)} "$@"\n'
        )
        shim.chmod(0o755)
        add_to_path(self.project, shim.parent)

    def assert_none(self, *secrets, also=()):
        """In any letter case. The runs' output, the project, the homes and the temporary folder are all searched."""
        files = [file for file in self.folder.rglob("*") if file.is_file() and "__pycache__" not in file.parts]
        texts = {str(file): file.read_text(errors="replace") for file in files} | dict(enumerate(map(str, also)))
        assert any(name.endswith(".out") and text for name, text in texts.items() if isinstance(name, str))
        for name, text in texts.items():
            shown = readable(text).lower()
            assert not [secret for secret in secrets if secret.lower() in shown], f"{name}:\n{text[:5000]}"
