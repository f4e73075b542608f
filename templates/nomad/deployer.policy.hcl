# The rights that deployer needs.  nomad acl policy apply deployer deployer.policy.hcl
namespace "apps" {
  # alloc-lifecycle is only for `recreate` and `deployer recover`.
  # list-jobs is only for destroying a periodic or parameterized job while one of its runs goes on.
  capabilities = ["read-job", "submit-job", "read-logs", "alloc-lifecycle", "list-jobs"]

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
