# `fence_node`, beside deployer.policy.hcl:  nomad acl policy apply deployer-fence-node fence-node.policy.hcl
# Nomad has no narrower right: this also lets the token drain any node.
node {
  policy = "write"
}
