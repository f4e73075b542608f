# A migration, then a web server, in the namespace of the current kubectl context.
name: web
vars:
  image: busybox:1.37
  greeting: hello
  replicas: 2
steps:
  - name: migrate
    kubernetes: { manifests: [../templates/kubernetes/migrate.yaml.j2] }
  - name: web
    kubernetes:
      manifests: [../templates/kubernetes/web.yaml.j2]
    checks:
      - http: { port: http, path: / }
