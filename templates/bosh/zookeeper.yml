name: zookeeper

releases:
  - name: zookeeper
    version: ((version))
    url: https://bosh.io/d/github.com/cppforlife/zookeeper-release?v=((version))

stemcells:
  - alias: default
    os: ubuntu-jammy
    version: "1.719"
    # deployer has the director fetch it from here if it is missing. Choose the one for your IaaS.
    url: https://bosh.io/d/stemcells/bosh-warden-boshlite-ubuntu-jammy-go_agent?v=1.719

update:
  canaries: 1
  max_in_flight: 1
  canary_watch_time: 5000-60000
  update_watch_time: 5000-60000

instance_groups:
  - name: zookeeper
    instances: 3
    azs: [z1, z2, z3]
    jobs:
      - { name: zookeeper, release: zookeeper }
    stemcell: default
    vm_type: default
    persistent_disk: 10240
    networks: [{ name: default }]

  - name: smoke-tests
    lifecycle: errand
    instances: 1
    azs: [z1]
    jobs:
      - { name: smoke-tests, release: zookeeper }
    stemcell: default
    vm_type: default
    networks: [{ name: default }]
