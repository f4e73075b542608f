"""A look at a version: whether Helm still has it in place, and the health of its objects."""

from collections.abc import Sequence
from dataclasses import replace

from deployer.clock import describe
from deployer.contracts.values import Finding, Observation, Signal, State, Version
from deployer.kube.health.monitor import Monitor
from deployer.kube.health.verdicts import Verdict
from deployer.kube.objects.model import Object, Ref, dig, moment, pod_template
from deployer.kube.objects.traits import is_one_off
from deployer.targets.helm.hooks import ended_well
from deployer.targets.helm.release import Release
from deployer.targets.helm.revisions import Revision, in_place, with_id
from deployer.targets.helm.versions import HelmData


def pending_finding(revision: Revision, now: float) -> Finding:
    age = describe(max(1.0, now - moment(revision.secret["metadata"].get("creationTimestamp"))))
    message = (
        f"revision {revision.number} has been {revision.status} for {age}. deployer did not start that Helm, so it"
        " cannot tell a dead one from one that is still working. Make sure that it has ended"
    )
    return Finding("pending-release", message, retryable=True)


class Observer:
    def __init__(self, release: Release, monitor: Monitor) -> None:
        self._release = release
        self._monitor = monitor
        self._complete: set[Ref] = set()  # Jobs, which the cluster may delete as soon as they are
        self._pinned: dict[tuple[int, Ref], Object] = {}  # pod specs as they were first seen after Helm's apply

    def observe(self, version: Version, unreleased: Revision | None = None) -> Observation:
        revisions = [unreleased] if unreleased else self._release.revisions()
        if (live := in_place(revisions)) is None:
            return Observation(State.SUPERSEDED, "someone else has uninstalled the release", "superseded")
        if live.id != version.id:
            return Observation(State.SUPERSEDED, f"someone else has since made revision {live.number}", "superseded")
        ours = HelmData.of(version).awaits_work
        seen = self._monitor.observe(self._judged(live, version), lambda m, item: self._special(live, ours, m, item))
        self._complete |= {ref for ref, verdict in self._monitor.verdicts.items() if verdict.state is State.HEALTHY}
        newest = revisions[-1]
        if (newest.is_pending or newest.status == "uninstalling") and seen.state is State.HEALTHY:
            summary = f"revision {newest.number} is {newest.status}: a Helm is working on it, or died"
            return replace(seen, state=State.BLOCKED, reason="pending-release", summary=summary, blameless=True)
        return seen

    def signals(self, version: Version) -> Sequence[Signal]:
        revision = with_id(self._release.revisions(), version)
        return [self._release.signal, *self._monitor.signals(self._judged(revision, version) if revision else [])]

    def work_done(self, version: Version) -> list[str]:
        """The hooks and Jobs that got as far as running."""
        revision = next((r for r in self._release.revisions() if r.number == HelmData.of(version).revision), None)
        if revision is None or not HelmData.of(version).awaits_work:
            return []
        started = [hook for hook in revision.hooks if hook.is_work and hook.phase]
        work = [m for m in self._release.manifests(revision).values() if is_one_off(m) and not revision.changed_nothing]
        refs = map(Ref.of, [*self._release.manifests_of_hooks(started), *work])
        return [f"whatever {ref} did" for ref in refs if not self._never_started(ref)]

    def _never_started(self, ref: Ref) -> bool:
        verdict = self._monitor.verdicts.get(ref)
        blocked = verdict is not None and verdict.reason in ("no-room", "quota", "pods-refused", "image", "config")
        return blocked and ref not in self._complete

    def _judged(self, revision: Revision, version: Version) -> list[Object]:
        """A Job counts in the run that started it. Later its result is history, and it may be gone."""
        awaited = HelmData.of(version).awaits_work
        return [m for m in self._release.manifests(revision).values() if awaited or not is_one_off(m)]

    def _special(self, revision: Revision, ours: bool, manifest: Object, live: Object | None) -> Verdict | None:
        ref = Ref.of(manifest)
        if live is None and is_one_off(manifest):
            done = ref in self._complete or ended_well(ref, revision.started, self._release.cluster)
            return Verdict(State.HEALTHY, "complete") if done else None
        spec = dig(pod_template(live), "spec") if ours and ref.group == "apps" else None
        if spec and self._pinned.setdefault((revision.number, ref), spec) != spec:
            return Verdict(State.SUPERSEDED, "someone else has changed its pods since", "superseded")
        return None
