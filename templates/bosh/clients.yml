# An ops file for the director's own manifest, which adds two UAA clients:
#   bosh create-env bosh.yml -o uaa.yml -o clients.yml -v deployer_team=shop ...
# `deployer` manages the deployments that its team has created, and the configs that hold their records and locks.
- type: replace
  path: /instance_groups/name=bosh/jobs/name=uaa/properties/uaa/clients/deployer?
  value:
    authorized-grant-types: client_credentials
    authorities: bosh.teams.((deployer_team)).admin
    scope: ""
    secret: ((deployer_client_secret))

# For `status`, `history` and `list`. It can read every deployment's manifest.
- type: replace
  path: /instance_groups/name=bosh/jobs/name=uaa/properties/uaa/clients/deployer-reader?
  value:
    authorized-grant-types: client_credentials
    authorities: bosh.read
    scope: ""
    secret: ((deployer_reader_client_secret))

- type: replace
  path: /variables/-
  value: { name: deployer_client_secret, type: password }

- type: replace
  path: /variables/-
  value: { name: deployer_reader_client_secret, type: password }
