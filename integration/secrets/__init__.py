"""Secrets from real sops, age and Vault, on real servers."""
