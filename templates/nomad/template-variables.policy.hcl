# Waiting for a Variable that a job's template reads, before anything changes. Beside deployer.policy.hcl:
#   nomad acl policy apply deployer-template-variables template-variables.policy.hcl
# This lets the token read those secrets. `list` would not do, since Nomad hides unlisted paths without a word.
namespace "apps" {
  variables {
    path "nomad/jobs/*" {
      capabilities = ["read"]
    }
  }
}
