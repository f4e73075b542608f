"""What a health rule may know beside the object that it judges."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from deployer.kube.objects.model import Object


class Facts(NamedTuple):
    """The functions are called only when their answer matters."""

    now: float
    events: Callable[[Object], Sequence[Object]] = lambda item: ()  # oldest first
    exists: Callable[[str, str, str], bool] = lambda kind, namespace, name: False
    binds_late: Callable[[Object], bool] = lambda claim: False  # its class waits for the first consumer
    claims: Callable[[Object], Sequence[Object]] = lambda pod: ()
