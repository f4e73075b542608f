"""What another package may import to add a target or a check. docs/adding-a-target.md is the guide."""

from deployer.checks.base import Check, CheckFailed, NotApplicable, Subject
from deployer.contracts.context import Context
from deployer.contracts.protocols import Canaries, Destroys, Prunes, Recreates, Target
from deployer.contracts.store import Conflict, FolderStore, Location, Slot, Store, Stored
from deployer.contracts.values import (
    Diff,
    Fence,
    Finding,
    Instance,
    InstanceState,
    Leftover,
    Observation,
    Recorded,
    Rendered,
    Signal,
    State,
    Version,
    digest,
)
from deployer.errors import Evidence, Failed, Invalid, NeedsAttention, Problem, Refused, Transient, Unreachable
from deployer.fields import Command, Duration, Settings, Text, Texts
from deployer.process import Finished, capture
from deployer.web import Session

__all__ = [
    "Canaries",
    "Check",
    "CheckFailed",
    "Command",
    "Conflict",
    "Context",
    "Destroys",
    "Diff",
    "Duration",
    "Evidence",
    "Failed",
    "Fence",
    "Finding",
    "Finished",
    "FolderStore",
    "Instance",
    "InstanceState",
    "Invalid",
    "Leftover",
    "Location",
    "NeedsAttention",
    "NotApplicable",
    "Observation",
    "Problem",
    "Prunes",
    "Recorded",
    "Recreates",
    "Refused",
    "Rendered",
    "Session",
    "Settings",
    "Signal",
    "Slot",
    "State",
    "Store",
    "Stored",
    "Subject",
    "Target",
    "Text",
    "Texts",
    "Transient",
    "Unreachable",
    "Version",
    "capture",
    "digest",
]
