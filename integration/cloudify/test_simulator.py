import shutil
import subprocess
from pathlib import Path

import pytest

from integration.cloudify.simulator.server import PASSWORD, USER
from testkit.harness import clean_environment


def archive_of(shop):
    return shutil.make_archive(shop.project.path / "archive", "gztar", shop.project.path, "shop")


def test_the_vendors_client_can_drive_a_whole_life(cloudify_vendor_python, cloudify_shop):
    shop = cloudify_shop()
    manager, story = shop.manager, Path(__file__).with_name("vendor_story.py")
    argv = [cloudify_vendor_python, "-I", story, str(manager.port), manager.ca_file, USER, PASSWORD, archive_of(shop)]
    done = subprocess.run(argv, env=clean_environment(shop.project.home), capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert not (manager.tenant.blueprints or manager.resources)


@pytest.mark.parametrize(
    ("version", "known", "ignored", "status"),
    [
        ("4.2", "ignore_live_nodes", "force", 200),
        ("5.0.5", "ignore_live_nodes", "force", 200),
        ("7.0.4", "force", "ignore_live_nodes", 204),
    ],
)
def test_each_era_ignores_the_others_override(cloudify_shop, version, known, ignored, status):
    shop = cloudify_shop(version, tls=False)
    shop.api("PUT", "blueprints/shop", data=Path(archive_of(shop)).read_bytes())
    shop.api("PUT", "deployments/shop", json={"blueprint_id": "shop", "inputs": {"tag": "v1"}})
    shop.manager.await_idle()
    shop.execute("install")
    shop.manager.await_idle()
    assert shop.api("GET", "node-instances").json()["metadata"]["pagination"]["size"] == (version != "4.2") * 1000
    with pytest.raises(AssertionError, match="There are live nodes"):
        shop.api("DELETE", f"deployments/shop?{ignored}=true")
    assert shop.api("DELETE", f"deployments/shop?{known}=true").status_code == status
    shop.manager.await_idle()
    assert len(shop.manager.leaks()) == 5
