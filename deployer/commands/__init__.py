"""One module for each command. Each takes a `Session` and returns an `Ending`."""
