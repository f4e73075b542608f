"""The health of custom resources, read from their status in a general way. Nothing here does I/O."""
