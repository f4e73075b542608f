"""What to do after a failed run of SteamCMD: stop, try again, or apply a repair that is still unused."""

from collections import Counter
from dataclasses import dataclass, field

from deployer.targets.steamcmd.transcript import Cure, Trouble

# Each run is a login, so even a download that keeps getting further must end.
MOST_RUNS = 30


@dataclass
class Remedies:
    attempts: int
    unused: set[Cure]  # the repairs that may still be applied
    setbacks: int = 0  # failures since the download last got further
    _seen: Counter[str] = field(default_factory=Counter)
    _furthest: int = 0

    @property
    def runs(self) -> int:
        return self._seen.total()

    def after(self, trouble: Trouble, downloaded: int = 0) -> Cure:
        """`Cure.NONE`, `Cure.RETRY`, or the repair to apply before the next run."""
        self._seen[trouble.reason] += 1
        repeated = self._seen[trouble.reason] > 1
        self.setbacks = 1 if downloaded > self._furthest else self.setbacks + 1
        self._furthest = max(self._furthest, downloaded)
        if trouble.cure is Cure.NONE or self.runs >= MOST_RUNS:
            return Cure.NONE
        # These two overwrite edited files, so a plain retry comes first.
        if trouble.cure in self.unused and (repeated or trouble.cure is Cure.CLEAR_CACHES):
            self.unused.remove(trouble.cure)
            return trouble.cure
        hopeless = repeated and (trouble.cure is Cure.RETRY_ONCE or trouble.reason == "missing-files")
        return Cure.NONE if hopeless or self.setbacks >= self.attempts else Cure.RETRY
