"""What to do after a failed run of SteamCMD: stop, try again, or apply a repair that is still unused."""

from collections import Counter
from dataclasses import dataclass, field

from deployer.targets.steamcmd.transcript import Repair, SteamError

# Each run is a login, so even a download that keeps getting further must end.
MOST_RUNS = 30


@dataclass
class RepairPlanner:
    attempts: int
    unused: set[Repair]  # the repairs that may still be applied
    failures: int = 0  # failures since the download last got further
    _seen: Counter[str] = field(default_factory=Counter)
    _furthest: int = 0

    @property
    def runs(self) -> int:
        return self._seen.total()

    def after(self, error: SteamError, downloaded: int = 0) -> Repair:
        """`Repair.NONE`, `Repair.RETRY`, or the repair to apply before the next run."""
        self._seen[error.reason] += 1
        repeated = self._seen[error.reason] > 1
        self.failures = 1 if downloaded > self._furthest else self.failures + 1
        self._furthest = max(self._furthest, downloaded)
        if error.repair is Repair.NONE or self.runs >= MOST_RUNS:
            return Repair.NONE
        # These two overwrite edited files, so a plain retry comes first.
        if error.repair in self.unused and (repeated or error.repair is Repair.CLEAR_CACHES):
            self.unused.remove(error.repair)
            return error.repair
        permanent = repeated and (error.repair is Repair.RETRY_ONCE or error.reason == "missing-files")
        return Repair.NONE if permanent or self.failures >= self.attempts else Repair.RETRY
