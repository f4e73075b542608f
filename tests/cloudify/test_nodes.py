import pytest

from deployer.targets.cloudify.nodes import NodeChanges, nodes_in

UPDATE = {"cloudify.interfaces.lifecycle.update": {"operation": "plugin.update"}}
UNMAPPED = {"cloudify.interfaces.lifecycle.update": {"operation": ""}}
OLD = {"sizes": {"vm": 1, "db": 1}, "label": "a"}


def plan(vm_operations):
    hosted = {"type": "my.hosted_on", "type_hierarchy": ["cloudify.relationships.contained_in"], "target_id": "vm"}
    vm = {"id": "vm", "properties": {"size": {"get_input": ["sizes", "vm"]}}, "operations": vm_operations}
    db = {"id": "db", "properties": {"size": [{"get_input": ["sizes", "db"]}]}, "relationships": [hosted]}
    return {"nodes": [vm, db]}


@pytest.mark.parametrize(
    ("inputs", "operations", "release", "deleted"),
    [
        ({"label": "b"}, {}, (7, 0), set()),
        ({"sizes": {"vm": 1, "db": 2}}, {}, (7, 0), {"db"}),
        ({"sizes": {"vm": 2, "db": 1}}, UNMAPPED, (7, 0), {"vm", "db"}),
        ({"sizes": {"vm": 2, "db": 1}}, UPDATE, (7, 0), set()),
        ({"sizes": {"vm": 2, "db": 1}}, UPDATE, (6, 3), {"vm", "db"}),
    ],
)
def test_whose_resources_an_update_deletes(inputs, operations, release, deleted):
    old, new = nodes_in(plan(operations), OLD), nodes_in(plan(operations), OLD | inputs)
    assert NodeChanges(old, new, release).deleted == deleted


@pytest.mark.parametrize(
    ("kind", "external", "holds_data"),
    [
        ("cloudify.nodes.aws.rds.Instance", False, True),
        ("cloudify.nodes.aws.s3.Bucket", False, True),
        ("cloudify.nodes.aws.s3.Bucket", True, False),
        ("cloudify.nodes.aws.ec2.EBSVolume", False, True),
        ("cloudify.nodes.aws.ec2.EBSAttachment", False, False),
        ("cloudify.nodes.azure.storage.DataDisk", False, True),
        ("cloudify.kubernetes.resources.PersistentVolumeClaim", False, True),
        ("OrdersDatabase", False, True),
        ("cloudify.nodes.aws.s3.BucketPolicy", False, False),
        ("cloudify.nodes.aws.ec2.Instances", False, False),
    ],
)
def test_which_nodes_hold_data(kind, external, holds_data):
    node = {"id": "n", "type_hierarchy": [kind], "properties": {"use_external_resource": external}}
    assert nodes_in({"nodes": [node]}, {})["n"].holds_data == holds_data
