"""The `bosh` target: a deployment on a BOSH director."""
