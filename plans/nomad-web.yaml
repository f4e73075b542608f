# A service with a canary, which is checked before it is promoted.
# try: --var version=1
name: web
vars:
  version: null
  count: 2
  database_url: postgres://db.example/shop
steps:
  - name: web
    nomad: { job: ../templates/nomad/web.nomad.hcl.j2 }
    checks:
      - http: { port: http, path: /, body: "version {{ version }}" }
