import socket
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from deployer.checks.base import CheckFailed, NotApplicable, Subject
from deployer.checks.command import CommandCheck
from deployer.checks.http import HttpCheck
from deployer.checks.tcp import TcpCheck
from deployer.clock import Clock
from deployer.contracts.values import Instance, InstanceState, Version
from deployer.report.events import Reporter


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        with suppress(OSError):
            if self.path == "/trickle":
                self.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
                for _ in range(500):
                    self.wfile.write(b"x")
                    time.sleep(0.02)
                return
            self.send_response(int(self.path[1:]) if self.path[1:].isdecimal() else 200)
            self.send_header("Location", "/200")
            self.end_headers()
            self.wfile.write(f"version 2 for {self.headers['Authorization']}".encode())
            while self.path == "/endless":
                self.wfile.write(b"x" * 65536)

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def port():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture
def subject(port, tmp_path, monkeypatch):
    @contextmanager
    def reach(instance, name):
        yield ("127.0.0.1", port) if name == "web" else None

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    context = SimpleNamespace(clock=Clock(), reporter=Reporter(), sources=SimpleNamespace(base=tmp_path))
    instance = Instance("a", "a", InstanceState.HEALTHY)
    return Subject(context, Version("v", "v"), [instance], instance, SimpleNamespace(reach=reach))


@pytest.mark.parametrize(
    "settings",
    [
        {"path": "204"},
        {"path": "/503", "status": 503},
        {"path": "/endless"},
        {"body": r"version \d for Bearer x", "headers": {"Authorization": "Bearer x"}},
    ],
)
def test_http_passes(subject, settings):
    assert HttpCheck(port="web", timeout="30s", **settings).attempt(subject) is None


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"path": "/503"}, "answered 503"),
        ({"path": "/302"}, "answered 302"),
        ({"body": "version 3"}, "does not match"),
        ({"path": "/trickle", "timeout": "100ms"}, "no answer"),
        ({"scheme": "https"}, "no answer"),
        ({"headers": {"X": "a\r\nInjected: b"}}, "no answer"),
    ],
)
def test_http_fails(subject, settings, words):
    with pytest.raises(CheckFailed, match=words):
        HttpCheck(port="web", **settings).attempt(subject)


def test_a_password_in_a_url_is_sent_and_not_shown(subject, port):
    check = HttpCheck(url=f"http://user:hunter2@127.0.0.1:{port}/500")
    with pytest.raises(CheckFailed) as caught:
        check.attempt(subject)
    assert "Basic dXNlcjpodW50ZXIy" in caught.value.output
    assert "hunter2" not in f"{caught.value} {check.describe()}"


def test_tcp(subject, port):
    TcpCheck(port="web").attempt(subject)
    TcpCheck(port=f"127.0.0.1:{port}").attempt(subject)
    with pytest.raises(NotApplicable):
        TcpCheck(port="admin").attempt(subject)
    with socket.socket() as unused, pytest.raises(CheckFailed, match="cannot connect"):
        unused.bind(("127.0.0.1", 0))
        TcpCheck(host="127.0.0.1", port=unused.getsockname()[1]).attempt(subject)


@pytest.mark.parametrize(
    ("check", "settings"),
    [
        (HttpCheck, {}),
        (HttpCheck, {"url": "localhost/health"}),
        (HttpCheck, {"url": "http://localhost", "path": "/health"}),
        (HttpCheck, {"url": "https:///health"}),
        (HttpCheck, {"url": "http://localhost:80800"}),
        (HttpCheck, {"url": "http://[::1"}),
        (HttpCheck, {"port": "web", "status": 2000}),
        (HttpCheck, {"port": "web", "timeout": 0}),
        (TcpCheck, {"port": "web", "timeout": 0}),
        (CommandCheck, {"run": ["true"], "timeout": 0}),
        (TcpCheck, {"host": "", "port": 80}),
        (TcpCheck, {"port": "localhost:http"}),
    ],
)
def test_a_check_that_could_never_pass_is_refused(check, settings):
    with pytest.raises(ValidationError):
        check(**settings)


@pytest.mark.parametrize(
    ("settings", "words", "output"),
    [
        (
            {"run": ["sh", "-c", "echo $A $DEPLOYER_HOST; exit 3"], "env": {"A": 1}, "port": "web"},
            "exited 3",
            "1 127.0.0.1",
        ),
        ({"run": ["sleep", "60"], "timeout": "50ms"}, "ran for more than", ""),
        ({"run": ["./absent"]}, "cannot start", ""),
    ],
)
def test_command_fails(subject, settings, words, output):
    with pytest.raises(CheckFailed, match=words) as caught:
        CommandCheck(**settings).attempt(subject)
    assert caught.value.output == output


def test_a_command_runs_in_the_plans_folder(subject, tmp_path):
    CommandCheck(run=["touch", "here"]).attempt(subject)
    assert (tmp_path / "here").exists()
