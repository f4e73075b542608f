"""The `kubernetes` target: manifests, applied by deployer itself."""
