"""Helm's own check against the schemas is left out only where the server has accepted every change."""

from integration.helm.releases import HELM_3, HELM_4, using
from integration.kubernetes.namespace import as_list
from integration.kubernetes.samples import config_map


@using(HELM_3, HELM_4)
def test_a_good_upgrade_asks_helm_once_and_a_misspelt_field_is_still_refused(helm, kube, project):
    project.write("helm.sh", f'#!/bin/sh\necho "$*" >>{helm.shared}/calls\nexec helm "$@"\n')
    (project.path / "helm.sh").chmod(0o755)
    helm.by_hand(config_map("settings", level="info"))

    helm.deploy(config_map("settings", level="debug"), binary="./helm.sh").expect(0, "deployed")
    upgrades = [call for call in (helm.shared / "calls").read_text().splitlines() if call.startswith("upgrade")]
    assert ["--dry-run" in call for call in upgrades] == [True, False]
    assert all("--disable-openapi-validation" in call for call in upgrades)

    # Helm checks the items of a List itself, and leaves other objects to the server.
    misspelt = {**config_map("settings", level="warn"), "imutable": True}
    refused = helm.deploy(as_list([misspelt])).expect(3)
    assert "imutable" in refused.result["cause"]
    assert helm.statuses() == ["superseded", "deployed"]
    assert kube.get("configmaps", "settings")["data"] == {"level": "debug"}
