# A BOSH deployment with an ops file and a smoke test. The director and the login come from the
# bosh CLI's environment variables or config file.
name: zookeeper
vars:
  version: 0.0.10
  instances: 5
  stable_for: 30s
steps:
  - bosh:
      manifest: ../templates/bosh/zookeeper.yml
      ops_files: [../templates/bosh/scale.yml]
      variables: { version: "{{ version }}", instances: "{{ instances }}" }
    wait: { stable_for: "{{ stable_for }}" }
    checks:
      - errand: smoke-tests
    # One bad VM is recreated while the others are ignored; a bad version is rolled back.
    on_failure: [recreate, rollback]
    # To let `recreate` start an instance that someone has stopped:
    # allow: [start-stopped]
