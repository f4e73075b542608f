"""The real `git`, with its own credentials, on a checkout that belongs to the poller alone."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import filelock

from deployer import process
from deployer.clock import Clock, describe
from deployer.errors import Invalid, Refused, Unreachable

_ASK_SECONDS = 60.0
_WORK_SECONDS = 900.0
_FETCHED = "refs/deployer/watched"
_OBJECT_ID = re.compile(r"[0-9a-f]{40}")
_USER_INFO = re.compile(r"(?<=://)([^/]*)@")
_SETTINGS = (
    "--config-env=remote.origin.url=DEPLOYER_GIT_URL",  # it may hold a token, so it is in no file or argument
    *("-c", f"core.hooksPath={os.devnull}"),
    *("-c", "core.autocrlf=false"),
    *("-c", "gc.autoDetach=false"),
    *("-c", "maintenance.autoDetach=false"),
)


class Repository:
    def __init__(self, url: str, ref: str, folder: Path, clock: Clock) -> None:
        self.label = _USER_INFO.sub("", url)
        self.ref = ref
        self.checkout = folder / "checkout"
        self.url = os.path.abspath(url) if os.path.exists(url) else url  # noqa: PTH100, PTH110 - a URL is no Path
        self._folder = folder
        self._clock = clock

    @property
    def credentials(self) -> list[str]:
        found = _USER_INFO.search(self.url) if self.url.startswith("http") else None
        secret = found[1].split(":", 1)[-1] if found else ""  # a token may stand alone, as the user's name
        return [secret, unquote(secret)]

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep out another poller with the same arguments, such as the next one that cron starts."""
        lock = filelock.FileLock(self._folder / "lock", timeout=0, mode=0o600)
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise Refused("locked", f"another `deployer watch` is using {self.checkout}", retryable=True) from None
        except OSError as error:
            raise Refused("state-directory", f"cannot use {self._folder}: {error}. Set DEPLOYER_STATE_DIR") from None
        try:
            self._make_ready()
            yield
        finally:
            lock.release()

    def tip(self) -> tuple[str, str]:
        """The ref's full name and what it points at, with one question and no download."""
        if _OBJECT_ID.fullmatch(self.ref):
            return self.ref, self.ref
        names = [self.ref, f"refs/heads/{self.ref}", f"refs/tags/{self.ref}"]
        listed = self._remote("ls-remote", "origin", *names, seconds=_ASK_SECONDS)
        found = {name: tip for tip, _, name in (line.partition("\t") for line in listed.splitlines()) if name in names}
        if not found:
            raise Refused("unknown-ref", f"{self.label} has no branch or tag `{self.ref}`", retryable=True)
        if len(found) > 1:
            raise Invalid(f"`{self.ref}` is ambiguous; give --ref one of {', '.join(found)}")
        return next(iter(found.items()))

    def fetch(self, name: str) -> str:
        """The commit that the ref points at now, which may be newer than `tip` saw."""
        options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
        self._remote("fetch", *options, "origin", f"+{name}:{_FETCHED}")
        return self._local("rev-parse", "--verify", f"{_FETCHED}^{{commit}}").strip()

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
            self._remote("submodule", "--quiet", "update", "--init", "--recursive", "--force", "--checkout")
            self._local("submodule", "--quiet", "foreach", "--recursive", "git clean -ffdxq")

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

    def _remote(self, *arguments: str, seconds: float = _WORK_SECONDS) -> str:
        done = self._git(*arguments, seconds=seconds)
        if done.code != 0:
            if re.search(r"corrupt|bad object|not a git repository: .*checkout|is empty", done.stderr):
                self._discard()
            raise Unreachable(f"cannot read {self.label}: {_trouble(done, seconds)}")
        return done.stdout

    def _local(self, *arguments: str) -> str:
        done = self._git(*arguments)
        if done.code != 0:
            self._discard()
            raise Refused("checkout", f"git {arguments[0]} failed: {_trouble(done, _WORK_SECONDS)}", retryable=True)
        return done.stdout

    def _discard(self) -> None:
        """The next look starts from nothing."""
        shutil.rmtree(self.checkout, ignore_errors=True)

    def _git(self, *arguments: str, seconds: float = _WORK_SECONDS) -> process.Finished:
        # Started from a git hook, we inherit variables that point at someone's real repository.
        git_dir = self.checkout / ".git"
        env = {
            "GIT_DIR": str(git_dir),
            "GIT_WORK_TREE": str(self.checkout),
            "GIT_INDEX_FILE": str(git_dir / "index"),
            "GIT_TERMINAL_PROMPT": "0",
            "LC_ALL": "C",
            "DEPLOYER_GIT_URL": self.url,
        }
        return process.capture(
            ["git", *_SETTINGS, *arguments], self._clock, timeout=seconds, cwd=self.checkout, env=env
        )


def _trouble(done: process.Finished, seconds: float) -> str:
    return f"no answer within {describe(seconds)}" if done.code is None else process.tail(done.stderr, 8)
