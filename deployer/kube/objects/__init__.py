"""Manifests and live objects: reading them, their owners and their references."""
