# A web server on a host that Cloudify manages. The manager and the login come from the cfy CLI's
# active profile and from CLOUDIFY_USERNAME, CLOUDIFY_PASSWORD or CLOUDIFY_TOKEN.
name: "web-{{ env }}" # also the deployment's ID
vars:
  env: staging
  version: "1.0"
  host: 192.0.2.10
steps:
  - cloudify:
      blueprint: ../templates/cloudify/web/blueprint.yaml
      inputs:
        version: "{{ version }}"
        host: "{{ host }}"
    wait: { stable_for: 0 }
    # The manager's states are bookkeeping. Only a check shows that the server answers:
    # checks:
    #   - http: { port: 8080, path: /, group: web }
    on_failure: [recreate, rollback]
    prune: { keep: 3 }
