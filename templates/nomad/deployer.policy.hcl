# Deploying to one namespace. Put in its name, then:  nomad acl policy apply deployer deployer.policy.hcl
namespace "apps" {
  capabilities = [
    "read-job",        # following jobs, deployments and allocations
    "submit-job",      # planning, registering, promoting, reverting and stopping
    "read-logs",       # quoting a failed task's output
    "alloc-lifecycle", # replacing an allocation, for `recreate` and `deployer recover`
    "list-jobs",       # finding the runs of a periodic or parameterized job, for `deployer destroy`
  ]

  # The record and the lock.
  variables {
    path "deployer/*" {
      capabilities = ["read", "write", "destroy"]
    }
  }
}
