"""A deployment's life, driven by Cloudify's own REST client. It runs in that client's venv."""

import sys
import time

from cloudify_rest_client import CloudifyClient, exceptions

port, ca_file, username, password, archive = sys.argv[1:]
address = {"host": "127.0.0.1", "port": int(port), "protocol": "https", "cert": ca_file, "tenant": "default_tenant"}


def refusal(call, *args, **options):
    try:
        call(*args, **options)
    except exceptions.CloudifyClientError as error:
        return error
    raise AssertionError(f"{call.__name__} was accepted")


def until(probe):
    end = time.monotonic() + 60
    while not probe():
        assert time.monotonic() < end
        time.sleep(0.05)


def ending(execution_id):
    until(lambda: client.executions.get(execution_id).status in ("terminated", "failed", "cancelled"))
    return client.executions.get(execution_id).status


stranger = CloudifyClient(username=username, password="wrong", **address)
assert isinstance(refusal(stranger.manager.get_version), exceptions.UserUnauthorizedError)
token = CloudifyClient(username=username, password=password, **address).tokens.create(description="test")
client = CloudifyClient(token=token.value, **address)
assert client.manager.get_version()["version"] == "7.0.4"

client.blueprints.publish_archive(archive, "shop", async_upload=True)
until(lambda: client.blueprints.get("shop").state == "uploaded")
assert refusal(client.blueprints.publish_archive, archive, "shop").status_code == 409
client.deployments.create("shop", "shop", inputs={"tag": "v1"})
install = client.executions.start("shop", "install")
assert ending(install.id) == "terminated"
assert client.events.list(execution_id=install.id, _sort="@timestamp").items[-1]["event_type"] == "workflow_succeeded"
page = client.node_instances.list(deployment_id="shop", _size=2, _offset=4)
assert ([instance.state for instance in page], page.metadata.pagination.total) == (["started"], 5)
assert refusal(client.executions.start, "shop", "install").error_code == "unavailable_workflow_error"
assert refusal(client.executions.cancel, install.id).error_code == "illegal_action_error"

update = client.deployment_updates.update_with_existing_blueprint("shop", "shop", inputs={"tag": "v2"})
assert ending(update.execution_id) == "terminated"
assert client.deployment_updates.get(update.id).state == "successful"
assert client.deployments.get("shop").inputs["tag"] == "v2"

instance = client.node_instances.get(page[0].id)
assert refusal(client.node_instances.update, instance.id, state="x", version=1).status_code == 409
assert client.node_instances.update(instance.id, state="starting", version=instance.version).state == "starting"
assert ending(client.executions.start("shop", "heal", {"node_instance_id": instance.id}).id) == "terminated"

client.secrets.create("word", "one")
assert refusal(client.secrets.create, "word", "two").status_code == 409
client.secrets.update("word", "two")
assert client.secrets.get("word").value == "two"
client.secrets.delete("word")

assert "There are live nodes" in str(refusal(client.deployments.delete, "shop"))
assert refusal(client.blueprints.delete, "shop").error_code == "dependent_exists_error"
assert ending(client.executions.start("shop", "uninstall").id) == "terminated"
client.deployments.delete("shop")
until(lambda: not client.deployments.list().items)
assert refusal(client.executions.get, install.id).status_code == 404
client.blueprints.delete("shop")
