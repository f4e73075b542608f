"""What git says about the checkout that a plan file is in."""

import os
import re
from pathlib import Path

from deployer import process
from deployer.clock import Clock
from deployer.errors import Refused
from deployer.state.release import Checkout

_ANCESTORS = 50
_ABBREVIATED = 10
_SECONDS = 20
_LOG_FORMAT = (
    "--format=%H%x00%ct%x00%an%x00%D",
    "--no-show-signature",
    "--decorate=short",
    "--decorate-refs=HEAD",
    "--decorate-refs=refs/heads/",
)
_CI_BRANCH = ("GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME", "BUILDKITE_BRANCH", "BRANCH_NAME")
_REMOTE = re.compile(r"(?:\w[\w+.-]*://)?(?:[^/]*@)?([^:/]*)(?::\d+(?=/))?[:/]*(.*?)(?:\.git)?/*")


def checkout_of(plan_file: Path, remote: str | None = None) -> Checkout:
    """`remote` is the repository's address, for a checkout whose configuration does not hold it."""
    file = plan_file.resolve()
    root = next((folder for folder in file.parents if (folder / ".git").exists()), None)
    if root is None:
        return Checkout(plan_file=str(file))
    path = file.relative_to(root).as_posix()
    log = _git(root, "log", f"-{_ANCESTORS + 1}", *_LOG_FORMAT)
    if not log:  # git is not installed, or nothing is committed yet
        return Checkout(plan_file=path)
    (commit, committed, author, refs), *earlier = (line.split("\0") for line in log.split("\n"))
    branch = re.search(r"HEAD -> (\S+?)(?:, |$)", refs)
    remotes = (_git(root, "config", "--get-regexp", r"^remote\..*\.url$") or "").splitlines()
    addresses = [*([remote] if remote else []), *(line.partition(" ")[2] for line in remotes), str(root)]
    # The commit itself names its parents, which the history of a shallow clone lacks.
    header = (_git(root, "cat-file", "commit", commit) or "").partition("\n\n")[0]
    ancestors = re.findall(r"(?m)^parent (\w+)", header) + [id for id, *_ in earlier]
    first = (_git(root, "rev-list", "--first-parent", "--max-parents=0", commit) or "").split()
    return Checkout(
        plan_file=path,
        repository=list(dict.fromkeys([*map(_repository_name, addresses), *(id[:_ABBREVIATED] for id in first)])),
        commit=commit,
        branch=branch[1] if branch else next(filter(None, map(os.environ.get, _CI_BRANCH)), None),
        committed=int(committed),
        author=author,
        ancestors=list(dict.fromkeys(id[:_ABBREVIATED] for id in ancestors)),
    )


def is_behind(ours: Checkout, theirs: Checkout, plan_file: Path) -> bool:
    """Whether their commit descends from ours. Where git cannot tell, commit times on one branch do."""
    if not (ours.commit and theirs.commit) or ours.commit == theirs.commit:
        return False
    if ours.commit[:_ABBREVIATED] in theirs.ancestors:
        return True
    if theirs.commit[:_ABBREVIATED] in ours.ancestors or not re.fullmatch(r"[0-9a-f]{7,64}", theirs.commit):
        return False
    folder = plan_file.resolve().parent
    if base := _git(folder, "merge-base", ours.commit, theirs.commit):
        return base == ours.commit
    if set(ours.repository).isdisjoint(theirs.repository):
        return False
    shallow = _git(folder, "rev-parse", "--is-shallow-repository") == "true"
    same_branch = ours.branch == theirs.branch if ours.branch and theirs.branch else shallow
    return same_branch and ours.committed < theirs.committed


def _repository_name(address: str) -> str:
    """The same for SSH and HTTPS, and without a login."""
    if address.startswith(("/", "file://")):
        return os.path.realpath(address.removeprefix("file://").removesuffix("/.git"))
    found = _REMOTE.fullmatch(address.partition("?")[0])
    return f"{found[1]}/{found[2]}".lower() if found else ""


def _git(folder: Path, *arguments: str) -> str | None:
    # A git hook's variables would point at another repository, and a CI container's user seldom owns the checkout.
    unset = dict.fromkeys(name for name in os.environ if name.startswith("GIT_"))
    argv = ["git", "-c", "safe.directory=*", "-C", str(folder), *arguments]
    try:
        done = process.capture(argv, Clock(), timeout=_SECONDS, env={**unset, "GIT_NO_LAZY_FETCH": "1"})
    except Refused:  # git is not installed
        return None
    return done.stdout.strip() if done.code == 0 else None
