# One plan for every environment; environments/ has a var file for each.
# try: --var-file environments/staging.yaml --var version=1
name: "web-{{ env }}"
vars:
  env: null
  version: null
  count: 1
  promote: auto
  database_url: null
steps:
  - name: web
    nomad: { job: ../templates/nomad/web.nomad.hcl.j2, namespace: "{{ env }}" }
    checks:
      - http: { port: http, path: /, body: "version {{ version }}" }
    promote: "{{ promote }}"
