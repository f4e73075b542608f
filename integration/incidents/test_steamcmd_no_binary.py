"""An update exited 0, and left the server without its binary."""

from testkit.invoke import invoke


def test_the_default_plan_never_calls_it_a_success(steam):
    plan = steam.plan()
    invoke("run", plan).expect(0)
    steam.publish("101")
    steam.faults(omits_binary=True)
    assert "removed bin/server" in invoke("run", plan).expect(4, reason="missing-files").step.cause
    invoke("run", plan).expect(4, reason="missing-files")
    invoke("status", plan).expect(4)
    steam.faults()
    invoke("run", steam.plan(validate="repair")).expect(0, "deployed")
    assert "build 101" in steam.read("bin/server")


def test_a_snapshot_brings_the_binary_back(steam):
    plan = steam.plan(served=True, snapshot=True)
    invoke("run", plan).expect(0)
    steam.publish("101")
    steam.faults(omits_binary=True)
    invoke("run", plan).expect(1, "rolled-back", "missing-files")
    assert "build 100" in steam.read("bin/server") and len(steam.servers) == 1


def test_a_first_install(steam):
    steam.faults(does_nothing=True)
    invoke("run", steam.plan()).expect(1, "failed", "no-outcome")
    steam.faults(omits_binary=True)
    invoke("run", steam.plan(served=True, files="bin/server")).expect(1, "failed", "missing-files")
    assert steam.controls == []


def test_a_first_install_that_brings_only_libraries_and_data(steam):
    steam.publish("100", files={"linux64/steamclient.so": "#!", "cfg/server.cfg": "shipped", "bin/server": ""})
    assert "holds no program" in invoke("run", steam.plan(served=True)).expect(1, "failed", "missing-files").step.cause
    assert steam.controls == []
    invoke("run", steam.plan(files="cfg/server.cfg")).expect(0, "deployed")
