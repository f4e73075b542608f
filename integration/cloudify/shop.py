"""A small deployment for tests: a database, and two web servers that each have a VM."""

import requests

from integration.cloudify.simulator.server import PASSWORD, USER

BLUEPRINT = """\
tosca_definitions_version: cloudify_dsl_1_3
description: DESCRIPTION
inputs:
  tag: { type: string }
  workers: { type: integer, default: 2 }
  db_password: { default: none }
node_templates:
  db:
    type: cloudify.nodes.DBMS
    properties: { password: { get_input: db_password } }
  vm:
    type: cloudify.nodes.Compute
    capabilities: { scalable: { properties: { default_instances: 2 } } }
  web:
    type: cloudify.nodes.WebServer
    properties: { tag: { get_input: tag }, workers: { get_input: workers } }
    relationships:
      - { type: cloudify.relationships.contained_in, target: vm }
      - { type: cloudify.relationships.connected_to, target: db }
"""


class Shop:
    def __init__(self, project, manager):
        self.project, self.manager = project, manager
        self.run, self.deployer = project.run, project.deployer
        project.env |= manager.environment()
        self.blueprint()
        self.plan()

    def blueprint(self, description="first", more="", **operations):
        """Each keyword is a node, with the lifecycle operations that it declares."""
        text = BLUEPRINT.replace("DESCRIPTION", description) + more
        for node, names in operations.items():
            scripts = ", ".join(f"{name}: {node}/{name}.sh" for name in names)
            interfaces = f"    interfaces: {{ cloudify.interfaces.lifecycle: {{ {scripts} }} }}\n"
            text = text.replace(f"\n  {node}:\n", f"\n  {node}:\n{interfaces}")
        self.project.write("shop/blueprint.yaml", text)

    def plan(self, inputs=(), wait=(), keys=(), **options):
        target = {"blueprint": "shop/blueprint.yaml", "inputs": {"tag": "{{ tag }}", **dict(inputs)}}
        step = {"cloudify": target, "wait": {"stable_for": 0, **dict(wait)}, **options}
        self.project.plan(step, vars={"tag": "v1"}, **dict(keys))

    def api(self, method, route, **request):
        """A call by someone else."""
        manager = self.manager
        url, headers = f"{manager.url}/api/v3.1/{route}", {"Tenant": "default_tenant"}
        with requests.Session() as session:
            session.trust_env = False
            login = {"auth": (USER, PASSWORD), "verify": manager.ca_file or True}
            answer = session.request(method, url, headers=headers, timeout=60, **login, **request)
        assert answer.ok, answer.text
        return answer

    def execute(self, workflow, **parameters):
        body = {"deployment_id": "shop", "workflow_id": workflow, "parameters": parameters}
        return self.api("POST", "executions", json=body).json()

    def destroy(self, *guards):
        return self.deployer(
            "destroy", "plan.yaml", "--yes", *(word for guard in guards for word in ("--allow", guard))
        )

    def ids(self, node):
        return [instance["id"] for instance in self.manager.instances("shop", node)]

    def changes(self):
        """The writes so far, without those to secrets."""
        return [write for write in self.manager.writes if not write.path.startswith("secrets/")]

    def assert_serves(self, tag):
        """Judged by the real resources as well as by the manager's books."""
        assert set(self.manager.states("shop").values()) == {"started"}
        assert [web["tag"] for web in self.manager.running("web")] == [tag, tag]
        assert not self.manager.leaks()
        assert "deployer-lock-shop" not in self.manager.tenant.secrets
