# Needs no server, and writes only to a temporary folder:
#   deployer run plans/local-site.yaml
#   deployer run plans/local-site.yaml --var version=2 --var health=broken    # fails its check, and is rolled back
#   deployer history plans/local-site.yaml
#   deployer destroy plans/local-site.yaml --yes
name: local-site
vars:
  version: "1"
  health: ok
  folder: ""          # default: deployer-local-site-UID under $TMPDIR or /tmp
steps:
  - name: publish
    command:
      run: [sh, ../templates/local/site.sh, publish]
      rollback: [sh, ../templates/local/site.sh, rollback]
      destroy: [sh, ../templates/local/site.sh, remove]
      env: &site { SITE: "{{ folder }}", VERSION: "{{ version }}", HEALTH: "{{ health }}" }
      timeout: 1m
    checks:
      - command: { run: [sh, ../templates/local/site.sh, check], env: *site }
