"""Waiting for a server. The demo uses it too, and has no pytest."""

import time


def eventually(probe, seconds=60, pause=0.1):
    """The first true value of `probe`."""
    end = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < end, f"still false after {seconds}s"
        time.sleep(pause)
    return value
