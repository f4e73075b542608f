# `diff`, beside read-only.policy.hcl:  nomad acl policy apply deployer-diff diff.policy.hcl
# Nomad 1.11.3 has plan-job. A version without it rejects this file, and lets only submit-job plan.
namespace "apps" {
  capabilities = ["parse-job", "plan-job"]
}
