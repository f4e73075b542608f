# A job whose poststop task needs a Nomad Variable, written so that it works on every server.
name: teardown
vars:
  log: /dev/null
steps:
  - nomad: { job: ../templates/nomad/teardown.nomad.hcl, variables: { log: "{{ log }}" } }
