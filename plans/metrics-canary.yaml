# A canary is promoted only if its share of errors is low, and no worse than the stable version's.
# Prometheus must scrape the Nomad service `shop`. Try --var version=bad.
name: shop
vars:
  version: "1"
  prometheus: http://127.0.0.1:9090
  window: 2m
  range: 1m
steps:
  - name: web
    nomad: { job: ../templates/metrics/shop.nomad.hcl.j2 }
    checks:
      - http: { port: http, path: /health }
      - prometheus:
          url: "{{ prometheus }}"
          query: >
            sum(rate(shop_requests_total{version="{{ version }}", code=~"5.."}[{{ range }}]))
            / sum(rate(shop_requests_total{version="{{ version }}"}[{{ range }}]))
          baseline: >
            sum(rate(shop_requests_total{version!="{{ version }}", code=~"5.."}[{{ range }}]))
            / sum(rate(shop_requests_total{version!="{{ version }}"}[{{ range }}]))
          max: 0.05
          max_ratio: 2
          margin: 0.01
          window: "{{ window }}"
