"""The simulator keeps the director's awkward habits, or the tests that rest on it would prove little."""

import json

import pytest

from integration.bosh import shop

INSTANCE = "/deployments/shop/instance_groups/web/1"


@pytest.fixture
def deployment(bosh):
    bosh.deploy(shop.manifest("1"))
    return bosh["shop"]


def test_the_wire(bosh, deployment, tmp_path):
    http = bosh.session(tmp_path)
    assert http.get(f"{bosh.url}/info", auth=("no", "one")).json()["user"] is None
    assert http.get(f"{bosh.url}/tasks", auth=("no", "one")).text == "Not authorized: '/tasks'\n"
    assert http.post(f"{bosh.url}/deployments", json={}).text == "Endpoint '/deployments' not found.\n"
    assert http.get(f"{bosh.url}/deployments/none").json()["code"] == 70000

    bosh.port_in_redirects = False
    listing = http.get(f"{bosh.url}/deployments/shop/vms?format=full&unknown=1", allow_redirects=False)
    assert (listing.status_code, listing.headers["Location"]) == (302, "https://127.0.0.1/tasks/2")
    bosh.idle()
    assert [len(http.get(f"{bosh.url}/tasks?{query}").json()) for query in ("", "verbose=2", "context_id=x")] == [
        1,
        2,
        0,
    ]

    def output(kind, **headers):
        return http.get(f"{bosh.url}/tasks/2/output?type={kind}", headers=headers)

    assert len(output("result").text.splitlines()) == 4 and output("event").status_code == 204
    assert [output("result", Range=f"bytes={start}-").status_code for start in (5, 10**6)] == [206, 416]
    assert http.delete(f"{bosh.url}/task/2").status_code == 400


@pytest.mark.parametrize(
    ("state", "has_vm", "repaired"),
    [("stopped", True, [True, False, True]), ("detached", False, [True] * 3), ("detached", True, [False, False, True])],
)
def test_which_repair_works_on_which_instance(bosh, deployment, state, has_vm, repaired):
    instance, outcomes = deployment["web/1"], []
    for method, path, query in (
        ("POST", f"{INSTANCE}/actions/recreate", {}),
        ("POST", f"{INSTANCE}/actions/start", {}),
        ("PUT", "/deployments/shop/jobs/web/1", {"state": "recreate"}),
    ):
        shop.hollow_out(bosh)
        instance.state, instance.vm = state, instance.vm if has_vm else None
        assert bosh.by_hand(method, path, **query).state == "done"
        outcomes.append(shop.is_serving(bosh, 1))
    assert outcomes == repaired


def test_the_two_spellings_of_fix(bosh, deployment):
    deployment["web/1"].vm.responsive = False
    assert bosh.by_hand("POST", f"{INSTANCE}/actions/recreate", fix="true").state == "error"
    assert bosh.deploy(shop.manifest(), fix="True").state == "error"
    assert bosh.by_hand("POST", f"{INSTANCE}/actions/recreate", ignore_unresponsive_agent="true").state == "done"
    deployment["web/1"].vm.responsive = False
    assert bosh.deploy(shop.manifest(), fix="true").state == "done" and shop.is_serving(bosh, 1)


def test_a_failed_deploy_stays_until_a_converging_recreate_reverts_it(bosh, deployment):
    bosh.director.faults.failing.add("shop/2")
    assert bosh.deploy(shop.manifest("2")).state == "error"
    assert [deployment[f"web/{n}"].releases["shop"] for n in range(3)] == ["2", "1", "1"]
    assert json.loads(deployment.manifest) == shop.manifest("1")
    assert "still in use by: shop" in bosh.by_hand("DELETE", "/releases/shop", version="2").result
    bosh.by_hand("PUT", "/deployments/shop/jobs/db/0", state="recreate")
    assert shop.is_serving(bosh, 1)


def test_an_ignored_instance(bosh, deployment):
    bosh.by_hand("PUT", f"{INSTANCE}/ignore", {"ignore": True})
    tasks = [
        bosh.deploy(shop.manifest(web=0)),
        bosh.deploy({**shop.manifest(), "instance_groups": []}),
        bosh.by_hand("DELETE", "/deployments/shop", force="true"),
        bosh.by_hand("PUT", "/deployments/shop/jobs/web/1", state="restart"),
        bosh.by_hand("POST", f"{INSTANCE}/actions/stop"),
    ]
    codes = [json.loads(task.output["event"].splitlines()[-1])["error"]["code"] for task in tasks]
    assert codes == [190020, 190021, 190021, 140021, 190020]
    assert bosh.deploy(shop.manifest("2")).state == "done" and deployment["web/1"].releases == {"shop": "1"}
