"""Running a chart's test hooks by Helm's rules, with deployer's own verdicts on their pods.

`helm test` would wait out its timeout for a pod that can never start, and rewrite the revision.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from deployer.contracts.values import Observation, State
from deployer.errors import Failed
from deployer.kube.client.api import ApiError
from deployer.kube.health.diagnosis import diagnose
from deployer.kube.health.monitor import Monitor
from deployer.kube.objects.model import Object, replaced
from deployer.kube.objects.traits import holds_data
from deployer.kube.pruning.removal import delete_all
from deployer.targets.helm.release import Release
from deployer.targets.helm.revisions import Hook


def run(release: Release, monitor: Monitor, names: Collection[str]) -> list[str]:
    """The tests that passed. Raises `Failed` at the first that does not. What they made is removed either way."""
    live, cluster = release.live(), release.cluster
    hooks = live.hooks_for("test") if live else []
    tests = {str(hook.fields.get("name")) for hook in hooks if hook.is_work}
    if unknown := sorted(set(names) - tests):
        raise Failed("no-tests", f"the chart has no test {', '.join(unknown)}. It has: {', '.join(tests) or 'none'}")
    if not tests:
        raise Failed("no-tests", "the chart has no tests: no Pod or Job with the annotation `helm.sh/hook: test`")
    chosen = [hook for hook in hooks if not (hook.is_work and names) or hook.fields.get("name") in names]

    def clear() -> None:
        found = cluster.fetch(release.manifests_of_hooks(hook for hook in chosen if set(hook.events) == {"test"}))
        delete_all([item for item in found.values() if not holds_data(item)], cluster)

    clear()
    try:
        for hook in chosen:
            _run_one(hook, release, monitor)
    except Failed as failure:
        failure.evidence += diagnose(monitor, failure.suspects)
        clear()
        raise
    clear()
    return [str(hook) for hook in chosen if hook.is_work]


def _run_one(hook: Hook, release: Release, monitor: Monitor) -> None:
    cluster, manifests = release.cluster, list(map(_ending, release.manifests_of_hooks([hook])))
    if hook.is_work:
        delete_all(list(cluster.fetch(manifests).values()), cluster)
    for manifest in manifests:
        try:
            cluster.apply(manifest, force=True)
        except ApiError as error:
            raise Failed("rejected", f"{hook}: {error.cause}") from error
    if hook.is_work:
        release.context.wait(lambda: _look(manifests, monitor), monitor.signals(manifests))


def _ending(manifest: Object) -> Object:
    """A test's Pod that names no policy would be started again for ever."""
    return replaced(manifest, ("spec", "restartPolicy"), "Never") if manifest["kind"] == "Pod" else manifest


def _look(manifests: Sequence[Object], monitor: Monitor) -> Observation:
    seen = monitor.observe(manifests)
    return replace(seen, instances=()) if seen.state is State.HEALTHY else seen
