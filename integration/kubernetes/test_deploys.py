"""The life of an ordinary step: deploy, change, fail, roll back, prune and destroy."""

from integration.kubernetes.samples import CRASH, CRASH_LOG, config_map, deployment, env_from, manifest, service


def secret(password):
    return manifest("v1", "Secret", "login", stringData={"password": password})


def test_a_failed_release_takes_its_config_and_its_new_objects_back_with_it(kube, project):
    uses = {"envFrom": [*env_from(), {"secretRef": {"name": "login"}}]}
    good = [deployment(1, **uses), config_map(colour="blue"), secret("first-password"), service()]
    kube.deploy(*good).expect(0, "deployed")
    pods = kube.names("pods")

    kube.deploy(*good).expect(0, "unchanged")

    leaky = deployment(2, f"echo $password; {CRASH}", **uses)
    bad = [leaky, config_map(colour="red"), secret("second-password"), service(), service("extra"), config_map("more")]
    run = kube.deploy(*bad).expect(1, "rolled-back")
    assert (run.step["reason"], run.step["verified"]) == ("crashed", True)
    assert CRASH_LOG in run.text and "data.colour: blue -> red" in run.text
    assert "-password" not in run.text and "LXBhc3N3b3Jk" not in run.text
    assert kube.get("configmaps", "settings")["data"] == {"colour": "blue"}
    assert (
        kube.kubectl("get", "secret", "login", "-o", "go-template={{.data.password | base64decode}}")
        == "first-password"
    )
    assert (kube.names("pods"), kube.names("services"), kube.get("configmaps", "more")) == (pods, ["web"], None)

    project.new_machine()
    project.deployer("status", "plan.yaml").expect(0, "healthy")
    project.deployer("destroy", "plan.yaml", "--yes").expect(0, "destroyed")
    assert [kube.names(kind) for kind in ("deployments", "pods", "services", "secrets", "leases")] == [[]] * 5
