"""Making way for an object that is to be made again."""

from deployer.kube.kinds.base import Action, ApplyContext, Change
from deployer.kube.objects.model import Object, is_terminating


def cleared(change: Change, applier: ApplyContext) -> Object | None:
    """The object as it is now; None once one that is replaced, or was being deleted, has gone with its pods."""
    live = applier.cluster.find(change.ref)
    if live is None or not (change.action is Action.REPLACE or is_terminating(live)):
        return live
    if not is_terminating(live):
        applier.context.say(f"deleting {change.ref}, to make it again")
        applier.cluster.delete(live, "Foreground")
    applier.cluster.await_gone([live])
    return None
