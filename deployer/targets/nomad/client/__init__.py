"""Calls to Nomad and Consul, and the signals that wake a wait."""
