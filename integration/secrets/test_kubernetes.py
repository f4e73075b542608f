"""SOPS files and retired secrets in manifests and charts."""

import base64
import hashlib

import pytest

from integration.kubernetes import samples

PW, NEXT = "Zq7-hunter-Kw9", "Jv4-rotated-Xm2"
CHART = """
apiVersion: v1
kind: ConfigMap
metadata: { name: settings }
data:
  url: postgres://app:{{ .Values.db.password }}@db
  loud: {{ .Values.db.password | upper | replace "-" "_" }}
  hash: {{ printf "%s%s" .Values.db.password .Release.Namespace | sha256sum }}
  pin: {{ .Values.pin | quote }}
  mode: {{ if not (has .Values.mode (list "primary" "replica")) }}{{ fail "wrong mode" }}{{ end }}set
  colour: {{ .Values.colour }}
"""


def records(kube):
    """Bundles and Helm's revisions are what was deployed, and are Secrets themselves."""
    found = [secret for secret in kube.list("secrets") if "record" in secret.get("data", {})]
    assert found
    return found


def diff(project, *args, env=None):
    return "\n".join(project.deployer("diff", "plan.yaml", *args, env=env).expect(0).step["diff"])


def test_a_chart_with_encrypted_values(project, helm, kube, sops, traces):
    def forms(password):
        return password, password.replace("-", "_"), hashlib.sha256((password + kube.name).encode()).hexdigest()

    def write(password, pin, colour):
        helm.plan(CHART, values=["chart/secrets.yaml", {"colour": colour}])
        sops.write("chart/secrets.yaml", {"db": {"password": password}, "pin": pin, "mode": "primary"})

    traces.watch("helm")
    write(PW, 481, "red")
    project.run().expect(0)
    assert kube.get("configmaps", "settings")["data"]["url"] == f"postgres://app:{PW}@db"
    write(NEXT, 592, "blue")
    assert "pin: ***" in project.deployer("render", "plan.yaml").expect(0).text.replace('\\"', "")
    shown = diff(project)
    assert "data.colour: red -> blue" in shown and "data.hash: ***" in shown and "data.pin: ***" in shown
    project.run().expect(0)
    project.run(env=sops.no_key).expect(2)
    for command in (["status"], ["history"], ["rollback", "--dry-run", "--allow", "retired-secret"]):
        project.deployer(*command, "plan.yaml", env=sops.no_key).expect(0)
    project.deployer("rollback", "plan.yaml", "--allow", "retired-secret", env=sops.no_key).expect(0)
    assert kube.get("configmaps", "settings")["data"]["hash"] == forms(PW)[2]
    helm.plan(CHART, values=[{"db": {"password": "none"}, "pin": 0, "mode": "primary", "colour": "red"}])
    assert "data.pin: *** -> 0" in diff(project)
    traces.assert_none(*forms(PW), *forms(NEXT), also=records(kube))


def test_ciphertext_that_only_helm_or_kustomize_would_read_is_refused(project, helm, kube, sops):
    helm.plan(CHART)
    sops.write("chart/values.yaml", {"db": {"password": PW}, "mode_unencrypted": "primary"})
    assert "still encrypted with SOPS" in project.run().expect(2).result["cause"]
    project.plan({"kubernetes": {"kustomize": "overlay"}})
    sops.write(
        "overlay/secret.yaml",
        samples.manifest("v1", "Secret", "db", stringData={"a": PW}),
        "--encrypted-regex=^stringData$",
    )
    sops.write("overlay/db.env", f"PASSWORD={PW}\n")
    for kustomization in ({"resources": ["secret.yaml"]}, {"secretGenerator": [{"name": "db", "envs": ["db.env"]}]}):
        project.write("overlay/kustomization.yaml", kustomization)
        assert "still encrypted with SOPS" in project.run().expect(2).result["cause"]
    assert not kube.names("secrets")


def test_encrypted_manifests_in_a_folder(project, kube, sops, traces):
    project.write("k8s/.sops.yaml", {"creation_rules": [{"age": sops.recipient}]})
    project.plan({"kubernetes": {"manifests": "k8s"}})
    for password in (PW, NEXT):
        secret = samples.manifest("v1", "Secret", "db", stringData={"password": password})
        sops.write("k8s/secret.yaml", secret, "--encrypted-regex=^(data|stringData)$")
        sops.write("k8s/settings.json", samples.config_map(url=f"postgres://app:{password}@db"))
        project.run().expect(0)
        assert base64.b64decode(kube.get("secrets", "db")["data"]["password"]).decode() == password
    project.deployer("status", "plan.yaml", env=sops.no_key).expect(0)
    project.deployer("rollback", "plan.yaml", "--allow", "retired-secret", env=sops.no_key).expect(0)
    assert PW in kube.get("configmaps", "settings")["data"]["url"]
    traces.assert_none(PW, NEXT, also=records(kube))


@pytest.mark.parametrize("first", ["deployer", "released"])
def test_a_secret_that_the_plan_drops_or_replaces(project, kube, traces, first):
    def write(password, tag, **keys):
        env = [{"name": "URL", "value": f"postgres://app:{password}@db"}]
        web = samples.deployment(tag, replicas=0, env=env, args=["--verbose", f"--password={password}"])
        files = {"app.ini": f"a=1\npw={password}\n"}
        if first == "deployer":  # the keys of a version with no list of secret fields are shown
            files[f"key-{password}"] = "x"
        project.write("app.json.j2", {"apiVersion": "v1", "kind": "List", "items": [web, samples.config_map(**files)]})
        project.plan({"kubernetes": {"manifests": "app.json.j2"}, "wait": {"stable_for": "0s"}}, **keys)

    write("{{ pw }}", 1, secrets={"pw": {"env": "PW"}})
    getattr(project, first)("run", "plan.yaml", env={"PW": PW}).expect(0)
    project.new_machine()
    assert "env[URL].value: ***" in diff(project, env={"PW": "placeholder"})
    write("none", 2)
    shown = diff(project)
    assert "env[URL].value: *** -> postgres://app:none@db" in shown and ":1 -> " in shown and "pw=none" in shown
    project.run().expect(0)
    assert "env[URL]" in project.deployer("rollback", "plan.yaml", "--dry-run", "--allow", "retired-secret").text
    project.deployer("rollback", "plan.yaml", "--allow", "retired-secret").expect(0)
    kube.kubectl("set", "env", "deployment/web", "URL=by-hand")
    project.deployer("status", "plan.yaml")
    traces.assert_none(PW, also=records(kube))
