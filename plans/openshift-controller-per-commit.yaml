# In place of `kubectl rolling-update -f`: a ReplicationController for each commit, on any Kubernetes.
name: web
vars:
  commit: null
  image: busybox:1.37
steps:
  - kubernetes:
      manifests: [../templates/openshift/controller.yaml.j2]
      replaces: { app: web }  # whatever their names, and whoever made them
    checks:
      - http: { port: http, path: / }
