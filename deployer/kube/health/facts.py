"""What a health rule may know beside the object that it judges."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from deployer.kube.objects.model import Object


@dataclass(frozen=True)
class Facts:
    """The functions are called only when their answer matters."""

    now: float
    events: Callable[[Object], Sequence[Object]] = lambda item: ()  # oldest first
    exists: Callable[[str, str, str], bool] = lambda kind, namespace, name: False
    binds_late: Callable[[Object], bool] = lambda claim: False  # its class waits for the first consumer
    claims: Callable[[Object], Sequence[Object]] = lambda pod: ()
