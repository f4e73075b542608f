"""The releases of Nomad between those that the other tests use, and its Unix socket."""

import socket
import threading
from contextlib import suppress

import pytest

from integration.nomad.agent import Agent
from integration.nomad.binary import nomad_version
from integration.nomad.jobs import CRASH, deploy, jobspec


@pytest.mark.parametrize("version", ["1.4.9", "1.5.6", "1.7.7", "1.9.7"])
def test_a_canary_is_promoted_and_a_crash_rolled_back(project, version):
    def release(**keys):
        return deploy(project, jobspec("web", count=1, update={"canary": 1}, **keys))

    with Agent(nomad_version(version)) as nomad:
        project.env |= nomad.env
        nomad.deploy_by_hand("web", jobspec("web", count=1, update={"canary": 1}))
        release(version="2").expect(0, "deployed")
        project.new_machine()
        failed = release(version="3", script=CRASH).expect(1, "rolled-back")
        assert "FATAL: no DATABASE_URL" in str(failed.step["evidence"])
        assert (failed.result["release"], nomad.serving("web"), nomad.locks()) == (2, ["2"], [])


def test_a_unix_socket(project, nomad, job_id, monkeypatch):
    def pump(source, sink):
        with suppress(OSError), sink:
            while data := source.recv(65536):
                sink.sendall(data)

    def relay(listener):
        with suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection(("127.0.0.1", nomad.port))
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=pump, args=pair, daemon=True).start()

    monkeypatch.chdir(project.path)  # the whole path may be too long for a socket
    with socket.create_server("api.sock", family=socket.AF_UNIX) as listener:
        threading.Thread(target=relay, args=(listener,), daemon=True).start()
        project.env["NOMAD_ADDR"] = "unix://api.sock"
        deploy(project, jobspec(job_id, count=1)).expect(0, "deployed")
    assert nomad.serving(job_id) == ["1"]
