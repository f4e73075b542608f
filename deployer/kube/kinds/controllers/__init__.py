"""ReplicationControllers, which deployer rolls itself, and OpenShift's DeploymentConfigs, which make their own."""
