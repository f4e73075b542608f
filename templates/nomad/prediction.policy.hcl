# Refusing a job that no node can hold, beside deployer.policy.hcl:  nomad acl policy apply deployer-prediction prediction.policy.hcl
node {
  policy = "read"
}
