# Refusing a job that no node can hold, beside deploy.hcl:  nomad acl policy apply deployer-prediction prediction.hcl
node {
  policy = "read"
}
