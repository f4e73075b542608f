"""Kills, second runs, signals and faulty APIs, on every platform. See docs/resilience.md."""
