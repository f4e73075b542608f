"""A real Prometheus and a real git remote, both throwaway."""

import json
import os
import subprocess
from contextlib import contextmanager, suppress

import requests

from integration.nomad.agent import free_ports
from testkit.harness import clean_environment
from testkit.tools import debian
from testkit.waiting import eventually


def get(url, **query):
    with requests.Session() as session, suppress(requests.ConnectionError):
        session.trust_env = False
        return session.get(url, params=query, timeout=30)
    return None


class Prometheus:
    def __init__(self, url):
        self.url = url

    def query(self, query):
        return get(f"{self.url}/api/v1/query", query=query).json()["data"]["result"]


@contextmanager
def prometheus(folder, *scrape_configs):
    debian("prometheus")
    folder.mkdir()
    settings = {"global": {"scrape_interval": "500ms"}, "scrape_configs": scrape_configs}
    (folder / "prometheus.yml").write_text(json.dumps(settings))
    address = f"127.0.0.1:{free_ports(1)[0]}"
    argv = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(argv, cwd=folder, env={"PATH": os.environ["PATH"]}, stdout=log, stderr=log)
    try:
        eventually(lambda: server.poll() is not None or get(f"http://{address}/-/ready"))
        assert server.poll() is None, (folder / "log").read_text()
        yield Prometheus(f"http://{address}")
    finally:
        server.kill()
        server.wait()


class Remote:
    """A repository on disk whose branch `main` is watched."""

    def __init__(self, path):
        self.path = path
        path.mkdir()
        self.git("init", "-q", "-b", "main")

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "protocol.file.allow=always"]
        env = clean_environment(self.path.parent)
        return subprocess.check_output(["git", *identity, *arguments], cwd=self.path, env=env, text=True).strip()

    def commit(self, files, *options):
        for name, content in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "change", *options)
        return self.git("rev-parse", "HEAD")
