"""Servers that restart while a run waits."""
