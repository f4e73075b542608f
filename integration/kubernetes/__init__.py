"""A real Kubernetes cluster, and the tests that deploy to it."""
