# `status`, `history` and `list` in one namespace:  nomad acl policy apply deployer-reader read-only.policy.hcl
namespace "apps" {
  capabilities = ["read-job", "read-logs"]

  variables {
    path "deployer/*" {
      capabilities = ["read"]
    }
  }
}
