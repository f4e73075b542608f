# A DeploymentConfig with its image stream, Service and Route, in the current project.
name: web
vars:
  image: docker.io/library/busybox:1.37
  replicas: 2
steps:
  - kubernetes:
      manifests: [../templates/openshift/web.yaml.j2]
    checks:
      - http: { port: http, path: / }
