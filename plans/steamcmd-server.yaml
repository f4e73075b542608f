# Keeps a dedicated server that systemd runs on the newest build. Run it from a timer, as the server's user:
# when there is no new build it changes and restarts nothing.
name: "game-{{ app }}"
vars:
  app: 896660                       # Valheim
  install_dir: /srv/valheim
  binary: valheim_server.x86_64
  unit: valheim.service
  branch: public
steps:
  - steamcmd:
      app: "{{ app }}"
      install_dir: "{{ install_dir }}"
      branch: "{{ branch }}"
      files: ["{{ binary }}"]
      snapshot: true
      stop: [systemctl, stop, "{{ unit }}"]
      start: [systemctl, start, "{{ unit }}"]
      running: [systemctl, is-active, --quiet, "{{ unit }}"]
    wait: { timeout: 5m, deadline: 2h }
    prune: { keep: 1 }
