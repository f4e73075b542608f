import pytest

from deployer.targets.cloudify.health import failed_update, heal_risk, judge
from deployer.targets.cloudify.inputs import plan_inputs, typed
from deployer.targets.cloudify.manager import workflows_in
from deployer.targets.cloudify.model import Deployment, Execution, NodeInstance, release_of
from deployer.targets.cloudify.preflight import changes
from deployer.targets.cloudify.sensitive import identifiers_in, is_secret, secrets_in
from deployer.targets.cloudify.versions import DesiredState, make_version

INPUTS = {"tag": "v1"}
VERSION = make_version("shop-1", INPUTS, INPUTS, ["tag"])


def deployment(states, history=(), inputs=INPUTS, host=None):
    instances = [NodeInstance(f"web_{n}", "web", state, host=host) for n, state in enumerate(states)]
    executions = [Execution(str(n), *entry.split()) for n, entry in enumerate(history)]
    return Deployment("shop", "shop-1", inputs, {}, instances, executions)


@pytest.mark.parametrize(
    ("states", "history", "verdict", "instances"),
    [
        (["started", "started"], ["install terminated"], "healthy", ["healthy", "healthy"]),
        ([], [], "blocked", []),
        ([], ["create_deployment_environment pending"], "progressing", []),
        ([], ["create_deployment_environment failed"], "failed", []),
        (["started"], ["update queued"], "progressing", ["healthy"]),
        (["started"], ["backup started", "heal scheduled"], "healthy", ["healthy"]),
        (["started"], ["update failed"], "failed", ["healthy"]),
        (["started"], ["update cancelled", "heal terminated"], "failed", ["healthy"]),
        (["started"], ["update failed", "update terminated"], "healthy", ["healthy"]),
        (["started"], ["stop terminated"], "failed", ["stopped"]),
        (["started"], ["stop cancelled"], "failed", ["stopped"]),
        (["started"], ["restart failed"], "failed", ["stopped"]),
        (["started"], ["stop failed", "start failed"], "failed", ["stopped"]),
        (["started"], ["restart failed", "restart terminated"], "healthy", ["healthy"]),
        (["started"], ["stop terminated", "start terminated"], "healthy", ["healthy"]),
        (["started", "some-word"], ["install terminated"], "failed", ["healthy", "sick"]),
        (["creating", "uninitialized"], ["install failed"], "failed", ["sick", "starting"]),
        (["deleted", "deleting"], ["uninstall started"], "progressing", ["starting", "starting"]),
        (["deleted", "deleting"], ["uninstall failed"], "failed", ["stopped", "stopped"]),
    ],
)
def test_health(states, history, verdict, instances):
    seen = deployment(states, history)
    observation = judge(seen, VERSION, failed_update(seen, None))
    assert (observation.state, [instance.state for instance in observation.instances]) == (verdict, instances)


def test_someone_elses_inputs_supersede_and_a_missing_deployment_fails():
    assert judge(deployment(["started"], inputs={"tag": "hotfix"}), VERSION).state == "superseded"
    assert judge(None, VERSION).reason == "missing"


def test_healing_risks_only_what_shares_the_host():
    assert heal_risk(deployment(["starting", "started"]), "web_0") is None
    assert "web_1 (the last started instance" in heal_risk(deployment(["starting", "started"], host="vm"), "web_0")


@pytest.mark.parametrize(
    ("version", "release"), [("7.1.0.dev1", (7, 1, 0)), ("4.2", (4, 2)), ("17.6.30", (4, 1)), ("20.03.03", (5, 0, 5))]
)
def test_a_date_is_not_a_new_release(version, release):
    assert release_of(version) == release


@pytest.mark.parametrize(
    "listed", [[{"name": "stop", "parameters": None}], [{"name": "stop"}], ["stop"], {"stop": {"parameters": {}}}]
)
def test_the_shapes_of_a_deployments_workflows(listed):
    assert workflows_in(listed) == {"stop": []}


@pytest.mark.parametrize(("managed", "sent"), [(["size"], {"size": 1}), ([], {})])
def test_an_input_left_out_follows_its_default_unless_someone_else_set_it(managed, sent):
    assert plan_inputs({}, {"size": {"default": 1}}, {"size": 9}, managed)[0] == sent


@pytest.mark.parametrize(
    ("value", "kind", "result"),
    [(2, "string", "2"), ("80", "integer", 80), ("false", "boolean", False), ("x", "float", "x"), ("80", None, "80")],
)
def test_inputs_take_their_declared_type(value, kind, result):
    assert repr(typed(value, kind)) == repr(result)


def test_secrets_stay_out_of_diffs_and_leak_reports():
    seen = deployment([], inputs={"tag": "v1", "db_password": "old", "by_hand": "unknown"})
    inputs = {"tag": "v2", "db_password": "new", "by_hand": 1}
    desired = DesiredState(make_version(seen.blueprint, inputs, inputs, list(inputs)), inputs)
    assert changes(seen, desired, ["tag", "db_password"], lambda _: False, lambda _: False) == [
        "~ input by_hand: 1",
        "~ input db_password: (hidden)",
        '~ input tag: "v1" -> "v2"',
    ]
    assert identifiers_in({"volume_id": "v-1", "token": {"id": "t"}, "pem": "x"}) == "volume_id=v-1"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("api-key", "hunter22"),
        ("db_pwd", "hunter22"),
        ("admin_password_hash", "hunter22"),
        ("credentials", {"value": "hunter22"}),
        ("database", "postgres://shop:hunter22@db/shop"),
        ("agent", {"key": "-----BEGIN RSA PRIVATE KEY-----\nhunter22"}),
    ],
)
def test_undeclared_secrets_are_recognised(name, value):
    assert is_secret(name, value) and any(secret.endswith("hunter22") for secret in secrets_in({name: value}))


def test_settings_about_secrets_are_not_masked():
    values = {"credentials": {"username": "deployer"}, "password_secret_name": "database", "url": "http://db:80/a@b"}
    assert secrets_in(values) == []
