"""The `kubernetes` target, and the parts of it that the `helm` target shares."""
