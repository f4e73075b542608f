"""Whether a version is healthy, and the evidence if it is not."""
