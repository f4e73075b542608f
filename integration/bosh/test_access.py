"""Logging in, the record and the lock, and keeping credentials out of them."""

import base64
import json
import re
import select
import socket
import socketserver
import threading
import zlib

import pytest
import trustme
import yaml

from deployer.contracts.store import Conflict
from deployer.errors import Refused
from deployer.targets.bosh.connection import Connection
from deployer.targets.bosh.director import Director
from deployer.targets.bosh.store import ConfigStore
from integration.bosh import shop
from integration.bosh.simulator import CLIENT, READER, REFRESH_TOKEN, SECRET

pytestmark = pytest.mark.usefixtures("in_process")


def client(bosh, **login):
    login = {"ca_cert": bosh.env["BOSH_CA_CERT"], "client": CLIENT, "secret": SECRET, **login}
    return Director(Connection(bosh.url, **login), hide=lambda secret: None)


def test_a_login_that_the_cli_stored(project, bosh):
    bosh.auth = "uaa"
    bosh.deploy(shop.manifest())
    entry = {"url": bosh.url, "alias": "lab", "ca_cert": bosh.env["BOSH_CA_CERT"], "refresh_token": REFRESH_TOKEN}
    (project.home / ".bosh").mkdir()
    (project.home / ".bosh/config").write_text(yaml.safe_dump({"environments": [entry]}))
    project.env = {"BOSH_ENVIRONMENT": "lab"}
    shop.without_plan(project, "status").expect(0, "healthy")


@pytest.mark.parametrize("auth", ["basic", "uaa"])
@pytest.mark.parametrize(
    ("login", "reason"),
    [
        ({"secret": "wrong"}, "unauthorized"),
        ({"client": ""}, "unauthorized"),
        ({"client": READER}, "forbidden"),
        ({"ca_cert": trustme.CA().cert_pem.bytes().decode()}, "tls"),
        ({"ca_cert": "/no/such/file"}, "tls"),
    ],
)
def test_each_way_of_being_turned_away(bosh, auth, login, reason):
    bosh.auth = auth
    with pytest.raises(Refused) as refusal:
        ConfigStore(client(bosh, **login), "shop").write("lock", "mine", None)
    assert refusal.value.reason == reason and ("state: local" in refusal.value.cause) == (reason == "forbidden")


def test_calls_go_through_the_socks_proxy(bosh):
    asked = []

    class Socks(socketserver.BaseRequestHandler):
        """Whatever address is asked for, it connects to the simulator."""

        def handle(self):
            near = self.request
            near.recv(16)
            near.sendall(b"\5\0")
            asked.append(int.from_bytes(near.recv(262)[-2:]))
            near.sendall(b"\5\0\0\1" + bytes(6))
            with socket.create_connection(("127.0.0.1", bosh.port)) as far:
                while data := (ready := select.select([near, far], [], [])[0][0]).recv(65536):
                    (far if ready is near else near).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Socks) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        assert client(bosh, proxy=f"socks5h://127.0.0.1:{proxy.server_address[1]}").get("/deployments") == []
    assert asked == [bosh.port]


def test_the_store_lets_one_of_two_writers_win(bosh):
    store = ConfigStore(client(bosh), "shop")
    first = store.write("lock", "a: [\u2028", None)
    assert store.read("lock") == first and store.write("lock", first.text, first) == first
    with pytest.raises(Conflict):
        store.write("lock", "b", None)

    bosh.director.faults.rival_config = json.dumps({"text": "rival"})
    with pytest.raises(Conflict):
        store.write("lock", "c", first)
    rival = store.read("lock")
    assert rival.text == "rival"
    with pytest.raises(Conflict):
        store.delete("lock", first)
    store.delete("lock", rival)
    assert store.read("lock") is None


@pytest.mark.parametrize("history", [[], (400, "Unknown parameter")])
def test_the_store_does_without_the_history_of_a_config(bosh, monkeypatch, history):
    route = bosh._route
    monkeypatch.setattr(bosh, "_route", lambda sent: history if sent.query.get("latest") == "false" else route(sent))
    store = ConfigStore(client(bosh), "shop")
    assert store.write("lock", "b", store.write("lock", "a", None)) == store.read("lock")


def test_unlock_with_no_plan_names_the_holder(project, bosh):
    bosh.deploy(shop.manifest())
    holder = {"id": "x", "who": "ci@runner", "command": "run", "since": 0, "renewed": 4e9, "seconds": 180}
    ConfigStore(client(bosh), "shop").write("lock", json.dumps(holder), None)
    assert "ci@runner" in shop.without_plan(project, "unlock").expect(3).text
    shop.without_plan(project, "unlock", "--yes").expect(0)
    assert not bosh.director.find_configs()


def everything_stored(bosh):
    """Every version of every config, with whatever is compressed in it."""
    texts = [config["content"] for config in bosh.director.configs]
    for text in texts:
        texts += [zlib.decompress(base64.b64decode(blob)).decode() for blob in re.findall(r"eJ[\w+/=]{40,}", text)[:9]]
    return "\n".join(texts)


def test_no_credential_is_stored_or_shown_and_a_rollback_says_what_it_lacks(project, bosh):
    bosh.deploy(shop.manifest("1", password="typed-by-hand", greeting="hello"))
    content = shop.manifest(
        "((version))", password="((db))", url="db://shop:((db))@db((version))", greeting="((version))"
    )
    shop.write_plan(project, {"vars_files": ["creds.yml"]}, content)

    def deploy(version, password):
        project.write("creds.yml", f"db: {password}")
        return project.run(version=version).expect(0).text

    shown = deploy(2, "first-horse") + deploy(3, "first-horse") + deploy(4, "second-horse")
    shown += project.deployer("render", "plan.yaml").expect(0).text
    project.new_machine()
    refused = project.deployer("rollback", "plan.yaml").expect(3, "refused")
    assert refused.result["reason"] == "missing-credential" and "properties.password" in refused.text

    project.write("creds.yml", "db: first-horse")
    project.deployer("rollback", "plan.yaml").expect(0)
    (project.path / "creds.yml").unlink()  # the live manifest has it now
    project.deployer("rollback", "plan.yaml", env={"BOSH_DEPLOYMENT": "shop"}).expect(0)
    properties = bosh["shop"]["web/0"].vm.spec["jobs"][0]["properties"]
    assert properties == {"password": "first-horse", "url": "db://shop:first-horse@db2", "greeting": 2}
    assert "hello" in everything_stored(bosh)
    for credential in ("typed-by-hand", "first-horse", "second-horse", SECRET):
        assert credential not in everything_stored(bosh) + shown + refused.text


def test_a_stray_variable_does_not_point_a_plan_at_another_deployment(project, bosh):
    bosh.deploy(shop.manifest("1", "billing"))
    shop.write_plan(project)
    project.env["BOSH_DEPLOYMENT"] = "billing"
    for command in (["status"], ["destroy", "--yes", "--allow", "not-owned"]):
        assert "BOSH_DEPLOYMENT says `billing`" in project.deployer(*command, "plan.yaml").expect(2).text
    project.write("shop.yml", "broken: [")
    project.deployer("status", "plan.yaml").expect(0)
