import json
import shutil
from pathlib import Path

import pytest
import yaml

from testkit.harness import ROOT

CONFIG_MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata: { name: settings }\n"


def files(**texts):
    def write():
        for name, text in texts.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(text)

    return write


SOURCES = {
    "web.nomad.hcl": ("nomad", files(**{"web.nomad.hcl": '\ufeffjob "web" {\r\n group "g" {}\r\n}\r\n'})),
    "web.json": ("nomad", files(**{"web.json": json.dumps({"Job": {"ID": "web", "TaskGroups": []}})})),
    "app.yaml": ("kubernetes", files(**{"app.yaml": CONFIG_MAP})),
    "my k8s": ("kubernetes", files(**{"my k8s/settings.yml": CONFIG_MAP})),
    "zookeeper.yml": ("bosh", lambda: shutil.copy(ROOT / "templates/bosh/zookeeper.yml", ".")),
    "web/blueprint.yaml": ("cloudify", lambda: shutil.copytree(ROOT / "templates/cloudify/web", "web")),
    "chart": ("helm", files(**{"chart/Chart.yaml": "apiVersion: v2\nname: shop\nversion: 1.0.0\n"})),
}


@pytest.mark.parametrize("source", SOURCES)
def test_init_recognises_a_file_and_names_it_relative_to_the_plan(deployer, source):
    target, write = SOURCES[source]
    write()
    Path("deploy").mkdir()
    assert "deployer diff deploy/plan.yaml" in deployer("init", source, "--plan", "deploy/plan.yaml").expect(0).stdout
    text = Path("deploy/plan.yaml").read_text()
    assert text.startswith("# yaml-language-server: $schema=plan.schema.json\n")
    assert "$defs" in json.loads(Path("deploy/plan.schema.json").read_text())
    (step,) = yaml.safe_load(text)["steps"]
    assert list(step) == [target] and f"../{source}" in str(step)
    if target != "helm":  # which needs its binary; integration/ runs that plan
        deployer("validate", "deploy/plan.yaml").expect(0)


def test_the_starter_plan_runs_and_is_never_overwritten(deployer):
    deployer("init").expect(0)
    deployer("run", "plan.yaml").expect(0)
    Path("plan.yaml").write_text("mine")
    assert "exists already" in deployer("init").expect(2).stderr
    assert Path("plan.yaml").read_text() == "mine"


@pytest.mark.parametrize("content", [b"hello", b"", b"a: [", b"- 1"])
def test_anything_else_is_refused(deployer, content):
    Path("notes.yaml").write_bytes(content)
    assert "not something that a target deploys" in deployer("init", "notes.yaml").expect(2).stderr
    assert not Path("plan.yaml").exists()
