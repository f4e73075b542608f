# A migration, then a service whose canary waits for `deployer promote`.
# try: --var version=1
name: shop
vars:
  version: null
  count: 2
  database_url: postgres://db.example/shop
steps:
  - name: migrate
    nomad: { job: ../templates/nomad/migrate.nomad.hcl, variables: { version: "{{ version }}" } }
  - name: web
    nomad: { job: ../templates/nomad/web.nomad.hcl.j2 }
    checks:
      - http: { port: http, path: /, body: "version {{ version }}" }
    promote: manual
