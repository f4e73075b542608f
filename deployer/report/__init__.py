"""One stream of events, masked once, written in several formats."""
