"""Judging whether objects are healthy, and explaining why not."""
