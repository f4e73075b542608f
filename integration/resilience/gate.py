"""Holding a run at a known place: its version is applied and healthy, and its check has not ended."""

from testkit.waiting import eventually


class Gate:
    def __init__(self, platform):
        self._reached, self._verdict = (platform.project.path.parent / name for name in ("gate-reached", "gate-open"))
        script = f"touch {self._reached}; until [ -s {self._verdict} ]; do sleep 0.2; done; exit $(cat {self._verdict})"
        self.options = {"checks": [{"command": ["sh", "-c", script]}]}

    def await_run(self, started):
        eventually(lambda: self._reached.exists() or started.process.poll() is not None, 180)
        assert started.process.poll() is None, started.output()
        return started

    def open(self, passing=True):
        self._verdict.write_text("0" if passing else "1")
