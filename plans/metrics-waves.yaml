# Ten sites in three waves: one, then a quarter of them, then all. A version with too many errors
# stops at the first. Prometheus must scrape the Nomad service `shop`. Try --var version=bad.
name: shop-fleet
vars:
  version: "1"
  prometheus: http://127.0.0.1:9090
  window: 2m
  range: 1m
  bake: 10m
steps:
  - name: web
    for_each: [ams, dub, fra, gru, iad, lhr, nrt, sfo, sin, syd]
    waves: [1, 25%, 100%]
    bake: "{{ bake }}"
    nomad: { job: ../templates/metrics/shop.nomad.hcl.j2 }
    checks:
      - prometheus:
          url: "{{ prometheus }}"
          query: >
            sum(rate(shop_requests_total{site="{{ item }}", version="{{ version }}", code=~"5.."}[{{ range }}]))
            / sum(rate(shop_requests_total{site="{{ item }}", version="{{ version }}"}[{{ range }}]))
          max: 0.05
          window: "{{ window }}"
