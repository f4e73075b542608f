# Each release is a job of its own. Once it is healthy the one before is stopped, and older ones purged.
# try: --var version=1
name: worker
vars:
  version: null
steps:
  - nomad:
      job: ../templates/nomad/release.nomad.hcl
      variables: { version: "{{ version }}" }
      family: worker
    prune: { keep: 1 }
