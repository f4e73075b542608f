"""Judging hooks and workloads while Helm runs, so that a hopeless one ends the wait."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from deployer.contracts.values import Observation, State
from deployer.kube.health.monitor import Monitor
from deployer.kube.health.verdicts import Verdict, combine
from deployer.kube.kinds.workloads import delete_stuck_pods
from deployer.kube.objects.model import Object, Ref, dig, uid_of
from deployer.process import Running
from deployer.targets.helm.hooks import Hooks
from deployer.targets.helm.release import Release
from deployer.targets.helm.revisions import Hook, Revision

_ABSENT = Verdict(State.PROGRESSING)  # Helm has yet to make it, or has deleted it as its policy asks


def _spec_version(item: Object | None) -> tuple[str, object]:
    return uid_of(item), dig(item, "metadata", "generation")


class Watcher:
    """For one Helm process. Make it before that starts.

    `awaited` are the objects that Helm waits for; without any, they are judged once it has ended.
    """

    def __init__(
        self,
        release: Release,
        monitor: Monitor,
        hooks: Hooks,
        awaited: Sequence[Object] = (),
        on_success: Callable[[Hook], None] = lambda hook: None,
    ) -> None:
        self._succeeded: set[str] = set()
        self._on_success = on_success
        self._release = release
        self._monitor = monitor
        self._hooks = hooks
        self._awaited = [manifest for manifest in awaited if monitor.judges(manifest)]
        self._before = {ref: _spec_version(item) for ref, item in release.cluster.fetch(self._awaited).items()}
        self._end_told = False

    def follow(self, helm: Running, find: Callable[[], Revision | None], coming: Sequence[Hook]) -> None:
        """Until Helm ends, for better or worse. `find` gives its revision, once that exists."""

        def ended() -> bool:
            if self._end_told or not helm.changed.wait(30):
                return False
            self._end_told = True
            return True

        def look() -> Observation:
            code, revision = helm.code, find()
            seen = self._look(revision) if revision and code != 0 else Observation(State.PROGRESSING, "")
            if code is None or seen.state is State.FAILED:
                state = State.PROGRESSING if seen.state is State.HEALTHY else seen.state
                return replace(seen, state=state, summary=seen.summary or "Helm is working")
            return Observation(State.HEALTHY, "Helm has ended")

        watched = [*self._release.manifests_of_hooks(hook for hook in coming if hook.is_work), *self._awaited]
        self._release.context.wait(look, [ended, self._release.signal, *self._monitor.signals(watched)])

    def _look(self, revision: Revision) -> Observation:
        started = [hook for hook in revision.hooks if hook.phase]
        current = [hook for hook in started if hook.is_work and hook.phase != "Succeeded"]
        manifests = self._release.manifests_of_hooks(current)
        before = revision.hooks_for(f"pre-{revision.operation}")
        for hook in current:
            if hook.key not in self._succeeded and self._hooks.outcome(hook):
                self._succeeded.add(hook.key)
                self._on_success(hook)
        applying = all(hook.phase and (hook not in current or hook.key in self._succeeded) for hook in before)
        workloads = self._release.manifests(revision) if self._awaited and applying else {}
        self._monitor.signals([*manifests, *workloads.values()])  # so that their names wake the wait
        self._monitor.observe([*manifests, *workloads.values()], lambda _, live: None if live else _ABSENT)
        self._hooks.save_logs()
        judged = [(ref, self._in_view(ref, verdict, workloads)) for ref, verdict in self._monitor.verdicts.items()]
        seen = combine(judged, len(judged))
        summary = seen.summary if any(verdict.summary for _, verdict in judged) else ""
        if workloads and seen.state is State.HEALTHY and not current:
            summary += "; Helm still waits (`post_hooks: at-once` turns its wait off)"
        return replace(seen, summary=summary, progress=(revision.status, len(started), seen.progress))

    def _in_view(self, ref: Ref, verdict: Verdict, workloads: Mapping[Ref, Object]) -> Verdict:
        if verdict is _ABSENT:
            return verdict
        if ref not in workloads:
            return replace(verdict, summary=f"hook {verdict.summary}")
        if self._before.get(ref) == _spec_version(self._monitor.snapshots[ref].item):
            # Helm may be about to mend it, so its faults are not the new version's yet.
            state = State.BLOCKED if verdict.state is State.FAILED else verdict.state
            return replace(verdict, state=state, instances=[replace(i, current=False) for i in verdict.instances])
        if ref.kind == "StatefulSet" and ref in self._before and self._monitor.snapshots[ref].caught_up:
            delete_stuck_pods(ref, self._release.cluster)
        return verdict
