"""Helm releases: the real `helm` makes each change, and the rules of the `kubernetes` target judge it."""
