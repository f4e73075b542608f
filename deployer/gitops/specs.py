"""Whether the plan would deploy the same as an earlier release did, leaving aside secrets, comments and layout."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from deployer.caching import cached_property
from deployer.engine.load import Loaded, load
from deployer.engine.releases import spec_digests
from deployer.engine.session import Session
from deployer.errors import Invalid
from deployer.gitops.fingerprint import fingerprint
from deployer.gitops.source import Source
from deployer.report.events import Reporter
from deployer.state.record import Hold
from deployer.state.release import Release


@dataclass(frozen=True)
class Spec:
    steps: Sequence[str]
    files: str


class Specs:
    def __init__(self, session: Session, loaded: Loaded, files: str, source: Source) -> None:
        self._session = session
        self._loaded = loaded
        self._files = files
        self._source = source
        self._earlier: dict[int, Spec | None] = {}

    def same_as(self, numbers: Collection[int], holds: Sequence[Hold | None] = ()) -> bool:
        """As one of these releases, or as what the `holds` name, which has an entry for each step.

        Equal stored digests settle it. Unequal ones do not: another machine or version of deployer may parse the same
        spec otherwise, and the first version stored none. So then the release's own commit is rendered here and now.
        """
        verdicts: list[bool | None] = []
        files: set[str] = set()
        releases: dict[int, Release] = {}
        for position, (step, now) in enumerate(zip(self._loaded.steps, self._now.steps, strict=True)):
            hold = holds[position] if holds else None
            copies = [release for release in step.record.history if release.number in numbers]
            known = {*(release.spec_digest for release in copies), *(hold.spec_digests if hold else ())} - {""}
            verdicts.append(now in known if known else None)
            files |= {*(release.watched.get("files", "") for release in copies), *(hold.files if hold else ())}
            releases |= {release.number: release for release in copies if release.watched or not release.spec_digest}
        if all(verdicts) and self._now.files in files:
            return True
        again = [self._rendered_again(release) for release in releases.values()]
        if any(spec and (sorted(spec.steps), spec.files) == (sorted(self._now.steps), self._files) for spec in again):
            return True
        if len(again) == len(numbers) and all(again):
            return False
        return True in verdicts and False not in verdicts and not files.isdisjoint({self._files, ""})

    @cached_property
    def _now(self) -> Spec:
        return Spec(list(spec_digests(self._session, self._loaded).values()), self._files)

    def _rendered_again(self, release: Release) -> Spec | None:
        commit = release.watched.get("commit") or release.commit or ""
        # Rendering runs a plan's secret commands, so only a commit that the ref has had is trusted with it.
        if not (release.watched or self._source.repository.descends_from(self._source.commit, commit)):
            return None
        if release.number not in self._earlier:
            with self._source.checked_out_at(commit) as there:
                self._earlier[release.number] = self._render(release, commit) if there else None
        return self._earlier[release.number]

    def _render(self, release: Release, commit: str) -> Spec | None:
        ours = self._session
        revision = {"commit": commit, **{key: release.watched[key] for key in ("tag",) if key in release.watched}}
        # A release that was only found to match a later commit has the variables of its own.
        variables = release.variables if commit == release.commit else {}
        given = {} if variables else ours.request.inputs.variables
        inputs = replace(ours.request.inputs, variables=given, provided={**variables, **revision})
        session = Session(ours.command, replace(ours.request, inputs=inputs), ours.clock, Reporter())
        session.secrets, session.reporter.masker = ours.secrets, ours.reporter.masker
        try:
            loaded = load(session, render=True)
            files = fingerprint(session, loaded, self._source.repository)["files"]
            return Spec(list(spec_digests(session, loaded).values()), files)
        except Invalid:
            return None
