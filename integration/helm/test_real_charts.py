"""What charts have in practice: dependencies, a registry with a login, post-renderers, tests and notes."""

import json
import shutil

import yaml

from integration.helm.registry import PASSWORD, USER, start_registry
from integration.helm.releases import HELM_3, HELM_4, as_hook, using
from integration.helm.test_charts import serving
from integration.kubernetes.node import EMPTY_REGISTRY
from integration.kubernetes.samples import CRASH, CRASH_LOG, config_map, deployment, env_from, job, manifest, template


def write_chart(project, folder, version="1.0.0", dependencies=()):
    name = folder.rpartition("/")[2]
    about = {"apiVersion": "v2", "name": name, "version": version, "dependencies": list(dependencies)}
    project.write(f"{folder}/Chart.yaml", about)
    project.write(f"{folder}/templates/config.yaml", config_map("{{ .Chart.Name }}", version=f"v{version}"))
    return about


def files_in(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@using(HELM_3, HELM_4)
def test_missing_dependencies_are_built_elsewhere_at_their_locked_versions(helm, kube, project):
    files, entries = {}, []

    def publish(version):
        entries.append({**write_chart(project, "src/cache", version), "urls": [name := f"cache-{version}.tgz"]})
        helm.run("package", "src/cache")
        files[f"/{name}"] = (project.path / name).read_bytes()
        files["/index.yaml"] = json.dumps({"apiVersion": "v1", "entries": {"cache": entries}}).encode()

    with serving(kube, files) as address:
        publish("1.0.0")
        write_chart(project, "charts/base")
        write_chart(
            project, "charts/common", "1.0.0", [{"name": "base", "version": "1.x", "repository": "file://../base"}]
        )
        remote = {"name": "cache", "version": "1.x", "repository": f"http://{address}"}
        local = {"name": "common", "version": "1.x", "repository": "file://../common"}
        write_chart(project, "charts/shop", "1.0.0", [remote, {**remote, "alias": "sessions"}, local])
        helm.run("dependency", "update", "charts/shop")
        shutil.rmtree(project.path / "charts/shop/charts")
        publish("1.1.0")
        before = files_in(project.path / "charts")

        helm.deploy(chart="charts/shop").expect(0, "deployed")
        assert {"base", "cache", "common", "sessions", "shop"} <= set(kube.names("configmaps"))
        assert kube.get("configmaps", "cache")["data"] == {"version": "v1.0.0"}
        assert files_in(project.path / "charts") == before

        (project.path / "charts/shop/Chart.lock").unlink()
        project.run().expect(0, "deployed")
        assert kube.get("configmaps", "cache")["data"] == {"version": "v1.1.0"}
        project.run().expect(0, "unchanged")


@using(HELM_3, HELM_4)
def test_a_registry_that_needs_a_login(helm, kube, project):
    host, trust = start_registry(kube), "--ca-file=registry.crt"
    write_chart(project, "cache")
    helm.run("package", "cache")
    helm.run("registry", "login", host, f"--username={USER}", "--password-stdin", trust, stdin=PASSWORD)
    helm.run("push", "cache-1.0.0.tgz", f"oci://{host}/charts", trust)
    remote = {"chart": f"oci://{host}/charts/cache", "version": "1.0.0", "ca_file": "registry.crt"}
    helm.deploy(**remote).expect(0, "deployed")

    helm.run("registry", "logout", host)
    assert "helm registry login" in project.run().expect(2, "invalid").text

    def run(password, **settings):
        logins = {host: {"username": USER, "password": "{{ password }}"}}
        project.plan({"helm": {**settings, "logins": logins}}, secrets={"password": {"env": "PASSWORD"}})
        return project.run(env={"PASSWORD": password, "TMPDIR": str(project.home)})

    write_chart(project, "chart", "1.0.0", [{"name": "cache", "version": "1.x", "repository": f"oci://{host}/charts"}])
    runs = [
        run(f"not-{PASSWORD}", **remote).expect(2, "invalid"),
        run(PASSWORD, **remote).expect(0, "unchanged"),
        run(PASSWORD, chart="chart", ca_file="registry.crt").expect(0, "deployed"),
    ]
    assert kube.get("configmaps", "chart") and kube.get("configmaps", "cache")
    written = [content.decode(errors="replace") for content in files_in(project.home).values()]
    assert not [text for text in (*written, *(run.text for run in runs)) if "tr0ub4dor" in text]


@using(HELM_3, HELM_4)
def test_a_post_renderer_and_the_files_that_it_reads(helm, kube, project):
    project.write("colour", "blue")
    project.write("paint", '#!/bin/sh\ncolour=$(cat colour) && sed "s/$1/$colour/"\n').chmod(0o755)
    random = manifest("v1", "Secret", "generated", stringData={"key": "{{ randAlphaNum 20 }}"})
    chart = config_map(colour="UNPAINTED"), deployment(envFrom=env_from()), random
    helm.deploy(*chart, post_renderer=["./paint", "UNPAINTED"]).expect(0, "deployed")
    project.run().expect(0, "unchanged")
    pods = helm.pod_ids()

    project.write("colour", "red")
    assert "~   data.colour: blue -> red" in project.run().expect(0, "deployed").step["diff"]
    assert kube.get("configmaps", "settings")["data"] == {"colour": "red"} and helm.pod_ids() != pods

    (project.path / "colour").unlink()
    assert "the post-renderer ./paint exited 1" in project.run().expect(2, "invalid").result["cause"]


def test_the_charts_tests_are_a_check_and_its_notes_are_shown_masked(helm, kube, project):
    def deploy(version, script, **container):
        pod = template(1, script, "probe", readinessProbe=None, envFrom=env_from("expected"), **container)["spec"]
        tests = [
            as_hook(config_map("expected", word="hello"), "test", weight=-1),
            as_hook(manifest("v1", "Pod", "probe", spec=pod), "test"),
            as_hook(job("true", "suite"), "test", "hook-succeeded"),
        ]
        secret = manifest("v1", "Secret", "db", stringData={"password": "{{ .Values.password }}"})
        helm.plan(config_map(version=version), secret, *tests, values={"password": "swordfish"}, **options)
        project.write("chart/templates/NOTES.txt", f"Welcome to {version}. Log in with {{{{ .Values.password }}}}")
        return project.run()

    options = {"step": {"checks": [{"helm_test": {}}]}, "wait": {"blocked_for": "2s"}}
    run = deploy("one", 'test "$word" = hello').expect(0, "deployed")
    assert "Pod/probe, Job/suite" in run.text and "swordfish" not in run.text
    assert run.step["details"]["notes"] == "Welcome to one. Log in with ***"

    run = deploy("two", CRASH).expect(1, "rolled-back")
    assert CRASH_LOG in run.text and "Welcome" not in run.text
    assert "app:typo" in deploy("three", "true", image=f"{EMPTY_REGISTRY}/app:typo").expect(1, "rolled-back").text
    assert kube.get("configmaps", "settings")["data"] == {"version": "one"}
    assert kube.names("pods") == kube.names("jobs") == [] and kube.get("configmaps", "expected") is None


def test_init_adopts_the_installed_release_and_writes_no_secret(helm, kube, project):
    values = {
        "replicas": 2,
        "tag": "1e3",
        "greeting": "{{ .Release.Name }}",
        "db": {"user": "app", "password": "swordfish"},
        "unusual": "correct-horse",
        "env": [{"name": "API_TOKEN", "value": "battery-staple"}, {"name": "HOST", "value": "{{ .Release.Name }}"}],
    }
    secret = manifest("v1", "Secret", "db", stringData={"a": "{{ .Values.db.password }}", "b": "{{ .Values.unusual }}"})
    helm.chart(secret, config_map(tag="v{{ .Values.tag }}", user="{{ .Values.db.user }}"))
    project.write("chart/Chart.yaml", {"apiVersion": "v2", "name": kube.name, "version": "1.0.0"})
    helm.run("install", "store", "chart", "--values", project.write("../given.json", values))

    said = project.deployer("init", "chart", json=False).expect(0).text

    written = "".join((project.path / name).read_text() for name in ("plan.yaml", "store.values.yaml"))
    assert not [word for word in ("swordfish", "correct-horse", "battery-staple") if word in written + said]
    assert "set DB_PASSWORD" in said
    (step,) = yaml.safe_load((project.path / "plan.yaml").read_text())["steps"]
    assert (step["helm"]["release"], step["helm"]["namespace"]) == ("store", kube.name)
    env = {"DB_PASSWORD": "swordfish", "UNUSUAL": "correct-horse", "ENV_API_TOKEN": "battery-staple"}
    assert project.run(env=env).expect(0).step["diff"] == ["~ release store (taken over as it is)"]

    helm.run("install", "second", "chart", "--values=../given.json", "--take-ownership", "--force-conflicts")
    assert "--name" in project.deployer("init", "chart", "--plan", "other.yaml", json=False).expect(2).text


def test_init_keeps_large_integers_as_the_release_prints_them(helm, kube, project):
    printed = {name: f"n={{{{ .Values.{name} }}}}" for name in ("given", "filed", "strict")}
    limits = config_map("limits", dumped="{{ toJson .Values.dumped }}", **printed)
    helm.chart(limits, manifest("v1", "Secret", "db", stringData={"pin": "{{ .Values.pin }}"}))
    project.write("chart/Chart.yaml", {"apiVersion": "v2", "name": kube.name, "version": "1.0.0"})
    project.write("chart/values.schema.json", '{"properties": {"strict": {"type": "integer"}}}')
    given = "--set=given=12345678901,dumped=1000660000,pin=48151623,strict=5"
    helm.run("install", "store", "chart", given, "--values", project.write("../given.json", {"filed": 2500000}))

    said = project.deployer("init", "chart", json=False).expect(0).text

    written = "".join((project.path / name).read_text() for name in ("plan.yaml", "store.values.yaml"))
    assert "48151623" not in written + said and "large integer" not in said
    before = [kube.get("configmaps", "limits")["data"], kube.get("secrets", "db")["data"]]
    project.run(env={"PIN": "48151623"}).expect(0)
    assert [kube.get("configmaps", "limits")["data"], kube.get("secrets", "db")["data"]] == before
    assert (before[0]["given"], before[0]["filed"]) == ("n=12345678901", "n=2.5e+06")

    helm.run("upgrade", "store", "chart", given, "--set=strict=7000000", "--values=../given.json")
    (project.path / "store.values.yaml").unlink()
    said = project.deployer("init", "chart", "--plan", "other.yaml", json=False).expect(0).text
    assert [line.split()[0] for line in said.splitlines() if "large integer" in line] == ["strict"]
