# The chart of helm-web.yaml, unchanged. Canaries get no requests, then 10%, then 50%, and wait for `deployer promote`.
# An HTTPRoute must lead to the Service `web`. With no gateway, use `traffic: [0%]`.
name: web
vars:
  image: busybox:1.37
  pause: 2m
steps:
  - helm:
      chart: ../templates/helm/web
      values:
        image: "{{ image }}"
      canary: { traffic: [0%, 10%, 50%], pause: "{{ pause }}" }
    checks:
      - http: { port: http, path: / }
    promote: manual
