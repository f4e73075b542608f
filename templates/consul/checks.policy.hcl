# Reading the results of service checks:  consul acl policy create -name deployer -rules @checks.policy.hcl
# Consul hides a check unless the token may read both its service and its node.
service_prefix "" {
  policy = "read"
}

node_prefix "" {
  policy = "read"
}
