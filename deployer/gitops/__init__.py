"""The git poller."""
