tosca_definitions_version: cloudify_dsl_1_3
description: Serves one page from an existing host, which the manager reaches over SSH.

imports:
  - cloudify/types/types.yaml

inputs:
  version: { type: string }
  host: { type: string }
  port: { type: integer, default: 8080 }
  ssh_user: { type: string, default: deploy }

node_types:
  StaticSite:
    derived_from: cloudify.nodes.WebServer
    properties:
      version: { type: string }

node_templates:
  host:
    type: cloudify.nodes.Compute
    properties:
      ip: { get_input: host }
      agent_config:
        user: { get_input: ssh_user }
        key: { get_secret: agent_key_private }

  web:
    type: StaticSite
    properties:
      port: { get_input: port }
      version: { get_input: version }
    interfaces:
      cloudify.interfaces.lifecycle:
        start: scripts/start.sh
        stop: scripts/stop.sh
    relationships:
      - { type: cloudify.relationships.contained_in, target: host }

outputs:
  url:
    value: { concat: ["http://", { get_input: host }, ":", { get_input: port }] }
