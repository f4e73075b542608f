"""Nomad jobs of every type."""
