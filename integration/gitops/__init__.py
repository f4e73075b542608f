"""The poller on real git, with the `command` target."""
