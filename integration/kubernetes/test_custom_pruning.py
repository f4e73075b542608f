"""Nothing that a custom resource holds or names is lost, from manifests or from charts."""

from integration.kubernetes.custom_kinds import CustomKinds, on_every_target
from integration.kubernetes.samples import config_map, manifest
from integration.rights.accounts import kubernetes_account

CONSENT = ["--allow", "delete-data"]


def secret(name):
    return manifest("v1", "Secret", name, stringData={"password": f"the-{name}-value"})


def previewed_then_run(kinds, *objects, args=()):
    """The names that a run pruned, which must be those that `diff` announced, and the run's warnings."""
    kinds.plan(*objects)
    preview = kinds.kube.project.deployer("diff", "plan.yaml", *args).expect(0)
    run = kinds.kube.project.run(*args).expect(0)
    announced, pruned = (
        sorted(name for name in names if not name.startswith("revision"))
        for names in (preview.step["details"]["would_prune"], run.step["pruned"])
    )
    assert announced == pruned
    return pruned, "\n".join(run.step["warnings"])


@on_every_target
def test_data_and_what_it_names_stay_until_deleting_data_is_allowed(kube, target):
    kinds = CustomKinds(kube, target)
    kinds.define("Db", status=False)
    kinds.define("PondRoute", status=False)
    kinds.create(kinds.make("Db", "theirs", passwordSecretRef={"name": "shared"}, tuning={"from": "knobs"}))
    ours = [kinds.make("Db", "orders", users=[{"existingSecret": "login"}]), kinds.make("PondRoute", tls="cert")]
    config = [*map(secret, ("shared", "login", "cert", "unused")), config_map("knobs")]
    kinds.deploy(config_map(), *ours, *config).expect(0)

    pruned, warnings = previewed_then_run(kinds, config_map())

    assert pruned == ["PondRoute/main", "Secret/cert", "Secret/unused"]
    assert "Db/orders: it holds data" in warnings and "Secret/login: Db/orders uses it" in warnings
    assert "Secret/shared: Db/theirs uses it" in warnings and "ConfigMap/knobs: Db/theirs uses it" in warnings
    assert kinds.get("Db", "orders") and kube.get("secrets", "login")

    pruned, _ = previewed_then_run(kinds, config_map(), args=CONSENT)

    assert pruned == ["Db/orders", "Secret/login"]
    assert not kinds.get("Db", "orders") and kube.get("secrets", "shared") and kube.get("configmaps", "knobs")


@on_every_target
def test_neither_a_rollback_nor_destroy_takes_data(kube, project, target):
    kinds = CustomKinds(kube, target)
    kinds.define("Db", status=False)
    kinds.plan(config_map(colour="red"), keep=1)
    project.run().expect(0)
    kinds.plan(config_map(colour="blue"), kinds.make("Db", secretName="login"), secret("login"), keep=1)
    project.run().expect(0)
    uid = kinds.get("Db")["metadata"]["uid"]

    back = project.deployer("rollback", "plan.yaml").expect(0)

    assert kube.get("configmaps", "settings")["data"] == {"colour": "red"}
    assert "Db/main" in str(back.step["warnings"]) and kube.get("secrets", "login")

    project.deployer("destroy", "plan.yaml", "--yes").expect(0)

    assert not kube.get("configmaps", "settings")
    assert kinds.get("Db")["metadata"]["uid"] == uid and kube.get("secrets", "login")


def test_a_definition_or_a_namespace_does_not_take_resources_with_it(kube):
    kinds = CustomKinds(kube)
    kinds.define("Pond", status=False)
    other = f"{kube.name}-other"
    kube.delete_afterwards(f"/api/v1/namespaces/{other}")
    kept = kinds.make("Db")
    kept["metadata"]["annotations"] = {"deployer/prune": "keep"}
    dropped = [kinds.definition("Db", status=False), kept, manifest("v1", "Namespace", other)]
    kinds.deploy(config_map(), *dropped).expect(0)
    kube.api("POST", f"/apis/{kinds.group}/v1/namespaces/{other}/ponds", kinds.make("Pond", "theirs"))

    pruned, warnings = previewed_then_run(kinds, config_map(), args=CONSENT)

    assert pruned == [] and "Db/main is of its kind" in warnings and "Pond/theirs uses it" in warnings


def test_config_stays_when_custom_resources_cannot_be_listed(kube, project):
    kinds = CustomKinds(kube)
    kinds.define("Db")
    kubernetes_account(kube, "deploy")
    kinds.deploy(config_map(), secret("login")).expect(0)

    pruned, warnings = previewed_then_run(kinds, config_map())

    assert pruned == [] and "could not be listed" in warnings and kube.get("secrets", "login")
