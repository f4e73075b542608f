"""The helm target, with real Helm 3 and 4 on the test cluster."""
