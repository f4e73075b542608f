"""The run and the other commands. Nothing here names a platform."""
