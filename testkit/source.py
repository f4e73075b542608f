"""The project's own files as a user gets them: a fresh copy, a repository, and the pinned versions."""

import re
import shutil
import subprocess

from packaging.requirements import Requirement

from testkit.harness import ROOT, clean_environment


def working_tree(folder):
    """Fill the folder with what a fresh clone of the working tree would hold."""
    argv = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(argv, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


def committed(folder, tag="v0"):
    """Make the folder a repository with one tagged commit."""
    commit = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-m", "all"]
    for words in (["init"], ["add", "."], commit, ["tag", tag]):
        subprocess.run(
            ["git", *words], cwd=folder, env=clean_environment(folder.parent), check=True, capture_output=True
        )
    return folder


def pins(name):
    """Each package's version in that file of requirements/, for this Python and system."""
    lines = re.findall(r"(?m)^\w[^\\\n]*", (ROOT / "requirements" / name).read_text())
    wanted = [found for found in map(Requirement, lines) if not found.marker or found.marker.evaluate()]
    return {found.name: str(found.specifier).removeprefix("==") for found in wanted}
