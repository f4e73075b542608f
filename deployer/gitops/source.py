"""The commit that a poller works from: finding it, checking it out, and going to an earlier one for a while."""

import glob
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from deployer.engine.request import Request
from deployer.errors import Refused
from deployer.gitops.options import Watch
from deployer.gitops.repository import Repository


class Source:
    def __init__(self, watch: Watch, repository: Repository) -> None:
        self.repository = repository
        self.revision: dict[str, str] = {}  # the variables `commit` and, when tags are followed, `tag`
        self._watch = watch
        self._tip: tuple[str, str] | None = None
        self._clean = False

    @property
    def commit(self) -> str:
        return self.revision["commit"]

    def update(self) -> bool:
        """Follow the remote. Returns whether that led to another commit or tag."""
        known, self._tip = self._tip, None  # after any trouble, the checkout is made anew
        tip, before = self._ask(), self.revision
        if tip != known or not self.repository.has_checked_out(self.commit):
            commit = self.repository.fetch(tip[0])
            self._require_signature(commit)
            self._check_out(commit)
            tag = {"tag": tip[0].removeprefix("refs/tags/")} if self._watch.tags else {}
            self.revision, self._clean = {"commit": commit, **tag}, True
        self._tip = tip
        return self.revision != before

    def has_moved(self) -> bool:
        return self._ask() != self._tip

    def clean(self) -> None:
        """Remove what a run has left in the checkout."""
        if not self._clean:
            self._check_out(self.commit)

    def mark_dirty(self) -> None:
        self._clean = False

    @contextmanager
    def checked_out_at(self, commit: str) -> Iterator[bool]:
        """Check out an earlier commit for a while. Yields whether it can be had, and is signed if it must be."""
        if commit == self.commit:
            yield True
        elif self.repository.obtain(commit) and self._is_accepted(commit):
            try:
                self._check_out(commit)
                yield True
            finally:
                self._check_out(self.commit)
        else:
            yield False

    def plans(self) -> list[str]:
        """A missing plan that is named without a glob is among them, and gets an invalid result of its own."""
        root, plans = self.repository.checkout, []
        for pattern in self._watch.plans:
            found = [pattern] if (root / pattern).is_file() else glob.glob(pattern, root_dir=root, recursive=True)  # noqa: PTH207 - skips .git
            files = sorted(str(Path(name)) for name in found if (root / name).is_file())
            plans += [pattern] if not files and glob.escape(pattern) == pattern else files
        return list(dict.fromkeys(plans))

    def has(self, plan: str) -> bool:
        return (self.repository.checkout / plan).is_file()

    def request(self, plan: str, revision: Mapping[str, str]) -> Request:
        root, given = self.repository.checkout, self._watch.request
        inputs = replace(given.inputs, var_files=[root / file for file in given.inputs.var_files], provided=revision)
        remote = self.repository.remote.url
        return replace(given, plan=root / plan, inputs=inputs, commit=revision["commit"], remote=remote, polled=True)

    def _ask(self) -> tuple[str, str]:
        if not self._watch.tags:
            return self.repository.tip(self._watch.ref)
        tags = self.repository.tags()
        tag = self._watch.tags.highest(tags, self.repository.remote.label)
        return f"refs/tags/{tag}", tags[tag]

    def _check_out(self, commit: str) -> None:
        self._clean = False
        self.repository.check_out(commit)
        self._clean = commit == self.revision.get("commit")

    def _require_signature(self, commit: str) -> None:
        if self._watch.require_signed:
            self.repository.require_signature(commit, self._watch.allowed_signers)

    def _is_accepted(self, commit: str) -> bool:
        try:
            self._require_signature(commit)
        except Refused:
            return False
        return True
