# The rights that deployer needs.  nomad acl policy apply deployer deployer.policy.hcl
namespace "apps" {
  # alloc-lifecycle is only for `recreate` and `deployer recover`.
  capabilities = ["read-job", "submit-job", "read-logs", "alloc-lifecycle"]

  variables {
    path "deployer/*" {
      capabilities = ["read", "write", "destroy"]
    }
  }
}

# Only for `fence_node`:
# node {
#   policy = "write"
# }
