# `fence_node`, beside deploy.hcl:  nomad acl policy apply deployer-fence-node fence-node.hcl
# Nomad has no narrower right: this also lets the token drain any node.
node {
  policy = "write"
}
