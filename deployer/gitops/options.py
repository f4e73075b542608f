"""What the user asked of `watch`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from deployer.engine.request import Request
from deployer.gitops.tags import TagFilter


@dataclass(frozen=True)
class Watch:
    """Relative paths of plans and var files are paths in the repository."""

    url: str
    ref: str
    plans: Sequence[str]
    request: Request
    interval: float = 30.0
    retry: bool = False
    require_signed: bool = False
    allowed_signers: Path | None = None
    tags: TagFilter | None = None  # then `ref` is not used
    mend: bool = False
