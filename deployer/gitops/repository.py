"""The real `git`, with its own credentials, on a checkout that belongs to the poller alone."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import filelock

from deployer import process
from deployer.clock import Clock, describe
from deployer.errors import Invalid, Refused, Unreachable
from deployer.gitops.remote import Remote

_ASK_SECONDS = 30.0
_SILENT_SECONDS = 120.0
_WORK_SECONDS = 900.0
_FETCHED = "refs/deployer/watched"
_OBJECT_ID = re.compile(r"[0-9a-f]{40}")
_SETTINGS = (
    *("-c", "fetch.unpackLimit=1"),  # so that a small download reports its progress too
    *("-c", f"core.hooksPath={os.devnull}"),
    *("-c", "core.autocrlf=false"),
    *("-c", "gc.autoDetach=false"),
    *("-c", "maintenance.autoDetach=false"),
)


class Repository:
    def __init__(self, remote: Remote, folder: Path, clock: Clock) -> None:
        self.remote = remote
        self.checkout = folder / "checkout"
        self.folder = folder
        self._clock = clock

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep out another poller with the same arguments, such as the next one that cron starts."""
        lock = filelock.FileLock(self.folder / "lock", timeout=0, mode=0o600)
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise Refused("locked", f"another `deployer watch` is using {self.checkout}", retryable=True) from None
        except OSError as error:
            raise Refused("state-directory", f"cannot use {self.folder}: {error}. Set DEPLOYER_STATE_DIR") from None
        try:
            self._make_ready()
            yield
        finally:
            lock.release()

    def tip(self, ref: str) -> tuple[str, str]:
        """The ref's full name and what it points at, with one question and no download."""
        if _OBJECT_ID.fullmatch(ref):
            return ref, ref
        names = [ref, f"refs/heads/{ref}", f"refs/tags/{ref}"]
        found = {name: tip for name, tip in self._list("origin", *names).items() if name in names}
        if not found:
            raise Refused("unknown-ref", f"{self.remote.label} has no branch or tag `{ref}`", retryable=True)
        if len(found) > 1:
            raise Invalid(f"`{ref}` is ambiguous; give --ref one of {', '.join(found)}")
        return next(iter(found.items()))

    def tags(self) -> dict[str, str]:
        return {name.removeprefix("refs/tags/"): tip for name, tip in self._list("--tags", "--refs", "origin").items()}

    def fetch(self, name: str, into: str = _FETCHED) -> str:
        """The commit that the ref points at now, which may be newer than `tip` saw."""
        options = ("--progress", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
        self._download("fetch", *options, "origin", f"+{name}:{into}")
        return self._local("rev-parse", "--verify", f"{into}^{{commit}}").strip()

    def obtain(self, commit: str) -> bool:
        """Whether an earlier commit can be had. After a force push the remote may have dropped it."""
        if not _OBJECT_ID.fullmatch(commit):
            return False
        if self._git("cat-file", "-e", f"{commit}^{{commit}}").code != 0:
            try:
                self.fetch(commit, "refs/deployer/earlier")
            except Unreachable as error:
                if re.search(r"not our ref|unadvertised object|Cannot obtain needed object", error.cause):
                    return False
                raise
        return True

    def descends_from(self, commit: str, earlier: str) -> bool:
        return bool(_OBJECT_ID.fullmatch(earlier)) and (
            self._git("merge-base", "--is-ancestor", earlier, commit).code == 0
        )

    def require_signature(self, commit: str, allowed_signers: Path | None) -> None:
        settings = []
        if allowed_signers:  # and then no key that merely happens to be in a GnuPG keyring
            settings = [f"gpg.ssh.allowedSignersFile={allowed_signers.absolute()}"]
            settings += ["gpg.openpgp.program=false", "gpg.x509.program=false"]
        done = self._git(*(word for setting in settings for word in ("-c", setting)), "verify-commit", commit)
        if done.code != 0:
            said = f":\n{process.tail(done.stderr, 5)}" if done.stderr.strip() else ""
            raise Refused("unsigned-commit", f"commit {commit[:12]} has no signature by an accepted key{said}")

    def check_out(self, commit: str) -> None:
        """Exactly that commit, with nothing that an earlier run left."""
        self._local("checkout", "--quiet", "--force", "--detach", commit)
        self._local("clean", "-ffdxq")
        if (self.checkout / ".gitmodules").exists():
            self._local("submodule", "--quiet", "sync", "--recursive")
            self._download("submodule", "update", "--progress", "--init", "--recursive", "--force", "--checkout")
            self._local("submodule", "--quiet", "foreach", "--recursive", "git clean -ffdxq")

    def has_checked_out(self, commit: str) -> bool:
        """Someone may have deleted the checkout, or another poller with the same arguments may have moved it."""
        return (self.checkout / ".git/HEAD").read_text().strip() == commit

    def contains(self, path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self.checkout))

    def content_ids(self, paths: Sequence[Path]) -> list[str]:
        """Git's IDs of those paths that are files or folders of the commit."""
        root = os.path.realpath(self.checkout)
        inside = [path for path in paths if os.path.exists(path) and self.contains(path)]  # noqa: PTH110 - any word
        names = [os.path.relpath(os.path.realpath(path), root) for path in inside]
        # A file of a submodule is no object here, so the submodule's commit stands for it.
        if names and (self.checkout / ".gitmodules").exists():
            names = [self._submodule_of(name) for name in names]
        files = [name for name in dict.fromkeys(names) if name != "."]
        listed = self._local("--literal-pathspecs", "ls-tree", "HEAD", "--", *files).splitlines() if files else []
        return listed + ([self._local("rev-parse", "HEAD^{tree}")] if "." in names else [])

    def files_below(self, folder: Path) -> dict[str, str]:
        """Git's ID of each file, by its path from the repository's root."""
        if not self.contains(folder):
            return {}
        name = self._submodule_of(os.path.relpath(os.path.realpath(folder), os.path.realpath(self.checkout)))
        listed = self._local("--literal-pathspecs", "ls-tree", "-rz", "HEAD", "--", name)
        return {path: id for id, _, path in (entry.partition("\t") for entry in listed.split("\0")) if path}

    def _submodule_of(self, name: str) -> str:
        folders = reversed(Path(name).parents[:-1])
        return str(next((folder for folder in folders if (self.checkout / folder / ".git").exists()), name))

    def _make_ready(self) -> None:
        if not (self.checkout / ".git/HEAD").exists():
            self.checkout.mkdir(exist_ok=True)
            self._local("init", "--quiet", "--template=")
        for pattern in ("*.lock", "refs/deployer/*.lock"):  # a killed git's: we hold the checkout
            for stale in (self.checkout / ".git").glob(pattern):
                stale.unlink()

    def _list(self, *arguments: str) -> dict[str, str]:
        done = self._git("ls-remote", *arguments, seconds=_ASK_SECONDS)
        if done.code is None:
            raise self._silent(_ASK_SECONDS)
        if done.code != 0:
            raise self._failure(done.stderr)
        return {name: tip for tip, _, name in (line.partition("\t") for line in done.stdout.splitlines())}

    def _download(self, *arguments: str) -> None:
        """It may take any time, as long as it reports progress."""
        with process.start(["git", *_SETTINGS, *arguments], self.checkout, self._environment()) as git:
            received, received_at = 0, self._clock.monotonic()
            while git.code is None:
                self._clock.sleep(1, git.changed)
                if git.bytes_read > received:
                    received, received_at = git.bytes_read, self._clock.monotonic()
                elif git.code is None and self._clock.monotonic() - received_at > _SILENT_SECONDS:
                    raise self._silent(_SILENT_SECONDS)
        if git.code != 0:
            raise self._failure(git.output)

    def _silent(self, seconds: float) -> Unreachable:
        return Unreachable(f"cannot read {self.remote.label}: no answer within {describe(seconds)}")

    def _failure(self, output: str) -> Refused:
        if re.search(r"corrupt|bad object|not a git repository: .*checkout|is empty", output):
            self._discard()
        return self.remote.refusal(output)

    def _local(self, *arguments: str) -> str:
        done = self._git(*arguments)
        if done.code != 0:
            self._discard()
            said = process.tail(done.stderr, 8) if done.code else f"it took more than {describe(_WORK_SECONDS)}"
            raise Refused("checkout", f"git {arguments[0]} failed: {said}", retryable=True)
        return done.stdout

    def _discard(self) -> None:
        """The next look starts from nothing."""
        shutil.rmtree(self.checkout, ignore_errors=True)

    def _git(self, *arguments: str, seconds: float = _WORK_SECONDS) -> process.Finished:
        argv = ["git", *_SETTINGS, *arguments]
        return process.capture(argv, self._clock, timeout=seconds, cwd=self.checkout, env=self._environment())

    def _environment(self) -> dict[str, str]:
        # Started from a git hook, we inherit variables that point at someone's real repository.
        git_dir = self.checkout / ".git"
        return {
            "GIT_DIR": str(git_dir),
            "GIT_WORK_TREE": str(self.checkout),
            "GIT_INDEX_FILE": str(git_dir / "index"),
            "LC_ALL": "C",
            **self.remote.environment(),
        }
