# A chart with encrypted values, a migration and a canary, released by tag. In a repository of your own:
#
#   echo 'apiKey: ...' > plans/web.sops.yaml && sops --encrypt --age RECIPIENT --in-place plans/web.sops.yaml
#   git add plans && git commit -m 'Add the key' && git tag v1.37.0 && git push origin HEAD v1.37.0
#   deployer watch plans/helm-by-tag.yaml --repo URL --tags 'v*'
#
# The chart's hook migrates once, before the canary. A canary that fails its check leaves the release as it was.
name: web
vars:
  repository: busybox
steps:
  - helm:
      chart: ../templates/helm/web
      values:
        - web.sops.yaml
        - image: "{{ repository }}:{{ tag[1:] }}"
      canary: { steps: [1] }
    checks:
      - http: { port: http, path: / }
