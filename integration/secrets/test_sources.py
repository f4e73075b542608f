"""sops and Vault as sources, with `command` steps, which need no other server."""

import hashlib
import json

import pytest

PW = "hunter2Zq7'\"${x} #Kw9second"
# Shows the value, and leaves only its hash behind.
SHOW = ["sh", "-c", 'echo "got $PW"; printf %s "$PW" | sha256sum > hash']


def received(project, value):
    return (project.path / "hash").read_text().split()[0] == hashlib.sha256(value.encode()).hexdigest()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("vars.yaml", f"# old: hunter2Zq7-before\npw: {json.dumps(PW)}\ntag_unencrypted: x\n"),
        ("vars.json", {"pw": PW}),
        ("vars.env", f"pw={PW}\n"),
        ("vars.yaml.enc", f"pw: {json.dumps(PW)}\n"),
    ],
    ids=["yaml", "json", "dotenv", "binary"],
)
def test_a_var_file_in_each_format(project, sops, traces, name, content):
    traces.watch("sops")
    sops.write(name, content)
    project.plan({"command": {"run": SHOW, "env": {"PW": "{{ pw | upper }}"}}}, vars={"pw": None})
    assert "got ***" in project.run("--var-file", name).expect(0).text
    assert received(project, PW.upper())
    project.deployer("status", "plan.yaml", "--var-file", name, env=sops.no_key).expect(0)
    traces.assert_none("hunter2Zq7", "Kw9second")


def test_what_was_left_in_the_clear_is_an_ordinary_variable(project, sops, traces):
    sops.write(
        "vars.yaml", {"env": "staging", "db": {"host": "db.internal", "password": PW}}, "--encrypted-regex=^pass"
    )
    command = {"run": SHOW, "rollback": SHOW, "env": {"PW": "{{ env }} {{ db.host }} {{ db.password }}"}}
    project.plan({"command": command}, name="shop-{{ env }}", vars={"env": None, "db": {"password": "changeme"}})
    run = project.run("--var-file", "vars.yaml").expect(0)
    assert run.result["plan"] == "shop-staging" and "got staging db.internal ***" in run.text
    assert (
        "staging" in project.deployer("history", "plan.yaml", "--var-file", "vars.yaml", env=sops.no_key).expect(0).text
    )
    # This rollback does need the password, and must not run with a stand-in or the default.
    project.run("--var-file", "vars.yaml").expect(0)
    refused = project.deployer("rollback", "plan.yaml", "--var-file", "vars.yaml", env=sops.no_key)
    assert refused.code != 0 and "sops cannot decrypt it" in refused.text
    assert received(project, f"staging db.internal {PW}")
    sops.write("vars.yaml", {"env": "staging", "db": {"host": "db.internal", "password": PW}})
    assert "`env` is a secret, and cannot be part of a name" in project.run("--var-file", "vars.yaml").expect(2).text
    traces.assert_none("hunter2Zq7", "Kw9second")


def test_a_secret_is_read_from_an_encrypted_file(project, sops, traces):
    sops.write("key.pem", f"{PW}\n")
    project.plan({"command": {"run": SHOW, "env": {"PW": "{{ key }}"}}}, secrets={"key": {"file": "key.pem"}})
    project.run().expect(0)
    assert received(project, PW)
    traces.assert_none("hunter2Zq7", "Kw9second")


def test_a_file_that_cannot_be_decrypted_stops_the_run_with_the_cause(project, sops):
    file = sops.write("vars.yaml", {"pw": PW, "tag_unencrypted": "1"})
    project.plan({"command": {"run": SHOW, "env": {"PW": "{{ pw }}"}}}, vars={"pw": None})

    def cause(**env):
        return project.run("--var-file", "vars.yaml", env=env).expect(2).result["cause"]

    assert "vars.yaml: is encrypted with SOPS, and there is no `sops` program" in cause(PATH="/nonexistent")
    assert "vars.yaml: sops cannot decrypt it" in (no_key := cause(**sops.no_key)) and sops.recipient in no_key
    file.write_text(file.read_text().replace("tag_unencrypted", "added_unencrypted: by hand\ntag_unencrypted"))
    assert "MAC mismatch" in cause()
    assert not (project.path / "hash").exists()


def test_encrypted_manifests_are_rendered_with_every_value_masked(project, sops):
    manifests = """
        apiVersion: v1
        kind: Secret
        metadata: { name: database }
        # Zq7 was the last one
        stringData:
          pin: k9
          emoji: "Zq7 \\U0001F600 \\e Kw9"
          file: |
            Zq7
            Kw9: 1
        ---
        apiVersion: v1
        kind: ConfigMap
        metadata: { name: settings }
        data: { url: "postgres://app:Zq7-Kw9@db" }
    """
    sops.write("all.yaml", manifests)
    project.plan({"kubernetes": {"manifests": "all.yaml"}})
    shown = project.deployer("render", "plan.yaml").expect(0).step["details"]["files"]["all.yaml"]
    assert "kind: Secret" in shown and "name: database" in shown and "pin: ***" in shown and "ENC[" not in shown
    assert "Zq7" not in shown and "Kw9" not in shown


def test_vault(project, vault, traces):
    traces.watch("vault")
    assert vault.put("secret/shop", password=PW)
    source = {"command": ["vault", "kv", "get", "-field=password", "secret/{{ app }}"], "timeout": "2m"}
    project.plan({"command": {"run": SHOW, "env": {"PW": "{{ pw }}"}}}, secrets={"pw": source}, vars={"app": "shop"})
    assert "got ***" in project.run().expect(0).text
    assert received(project, PW)
    assert "No value found at secret/data/other" in project.run(app="other").expect(2).result["cause"]
    assert "permission denied" in project.run(env={"VAULT_TOKEN": "expired"}).expect(2).result["cause"]
    assert vault.call("operator", "seal").returncode == 0
    assert "Vault is sealed" in project.run(env={"VAULT_MAX_RETRIES": "0"}).expect(2).result["cause"]
    project.deployer("history", "plan.yaml", env={"VAULT_MAX_RETRIES": "0"}).expect(0)
    traces.assert_none("hunter2Zq7", "Kw9second")
