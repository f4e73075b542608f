# Tries a change on one extra pod, then on half as many as there are replicas, and stops for `deployer promote`.
name: web
vars:
  image: busybox:1.37
  greeting: hello
  replicas: 4
steps:
  - name: web
    kubernetes:
      manifests: [../templates/kubernetes/web.yaml.j2]
      canary: { steps: [1, 50%] }
    checks:
      - http: { port: http, path: /, body: hello }
    promote: manual
