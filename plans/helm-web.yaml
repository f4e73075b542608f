# A chart with a migration hook, as the release `web` in the namespace of the current kubectl context.
name: web
vars:
  image: busybox:1.37
  replicas: 2
secrets:
  api_key: { env: API_KEY }
steps:
  - helm:
      chart: ../templates/helm/web
      values:
        image: "{{ image }}"
        replicas: "{{ replicas }}"
        apiKey: "{{ api_key }}"
    checks:
      - http: { port: http, path: / }
