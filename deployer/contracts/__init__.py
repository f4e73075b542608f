"""The protocols and values that the engine, the targets and the checks agree on."""
