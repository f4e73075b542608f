"""The servers, and sites on them: a job or a namespace, with a folder from which it is deployed."""

import itertools
import json
import os
import secrets
import ssl
import tempfile
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from integration.benchmark.measuring import measure
from integration.benchmark.tap import Tap
from integration.kubernetes import cluster, node
from integration.kubernetes.namespace import Namespace
from integration.nomad.agent import Agent
from integration.nomad.binary import NEWEST, nomad_version
from testkit.harness import Project, clean_environment

HELM_VERSION = "4.2.0"
VERSIONS = {}  # of the programs that have been used, as an ordered set
_numbers = itertools.count()


@contextmanager
def folders():
    """A function that makes an empty project."""
    with tempfile.TemporaryDirectory(prefix="benchmark-") as root:

        def new_project():
            path = Path(tempfile.mkdtemp(dir=root)) / "project"
            path.mkdir()
            return Project(path)

        yield new_project


@contextmanager
def nomad():
    """A new agent, as a function that makes a site on it."""
    VERSIONS[f"Nomad {NEWEST}"] = None
    with folders() as new_project, Agent(nomad_version(NEWEST)) as agent:
        yield lambda: NomadSite(agent, new_project())


@contextmanager
def kubernetes():
    """A new cluster, as a function that makes a site on it."""
    VERSIONS[f"Kubernetes and kubectl {cluster.VERSION}"] = None
    own = cluster.Cluster(f"/var/tmp/deployer-benchmark-{secrets.token_hex(4)}")
    with folders() as new_project, ExitStack() as stack:
        stack.callback(own.stop)
        own.start(os.getpid())
        yield lambda: KubernetesSite(own, new_project())


class Site:
    def provide(self, tool):
        """Install one of the raw commands, if the server did not bring it."""

    def is_settled(self):
        """Nothing of the version before is still on its way out."""
        return True

    def run(self, line, counted=False, delay=0.0):
        """Requests are counted, or delayed, by a relay."""
        if not (counted or delay):
            return measure(self.project, line)
        with self.tapped(delay) as (tap, env):
            cost = measure(self.project, line, env)
        return replace(cost, requests=len(tap.requests), connections=tap.most_connections)


class NomadSite(Site):
    raw = {"nomad": "nomad job run job.hcl"}

    def __init__(self, agent, project):
        self.agent, self.project, self.name = agent, project, f"job{next(_numbers)}"
        path = f"{agent.binary.parent}{os.pathsep}{clean_environment(project.home)['PATH']}"
        project.env |= {**agent.env, "PATH": path}

    def write(self, spec, **step):
        """`spec` makes the jobspec from the job's name."""
        self.project.write("job.hcl", spec(self.name))
        self.project.plan({"nomad": {"job": "job.hcl"}, **step}, name=self.name)

    def serving(self):
        return self.agent.serving(self.name)

    def fingerprint(self):
        """It differs once anything has been deployed."""
        job = self.agent.get(f"job/{self.name}") or {}
        return job.get("JobModifyIndex"), sorted(a["ID"] for a in self.agent.running(self.name))

    @contextmanager
    def tapped(self, delay=0.0):
        with closing(Tap("127.0.0.1", self.agent.port, delay=delay)) as tap:
            yield tap, {"NOMAD_ADDR": tap.url}


class KubernetesSite(Site):
    raw = {
        "kubectl": "kubectl apply -f chart/templates && kubectl rollout status deployment/web",
        "helm": "helm upgrade --install web chart --wait --wait-for-jobs --rollback-on-failure",
    }

    def __init__(self, own_cluster, project):
        self.kube, self.project = Namespace(own_cluster, project), project
        project.env["KUBECACHEDIR"] = str(own_cluster.state / "kubectl-cache")

    def provide(self, tool):
        if tool == "helm":
            VERSIONS[f"Helm {HELM_VERSION}"] = None
            self.project.env["PATH"] = f"{cluster.helm_bin(HELM_VERSION)}{os.pathsep}{self.project.env['PATH']}"

    def write(self, objects, **step):
        """As a chart with no template in it, so that every tool reads the same file."""
        plain = json.loads(json.dumps(objects))  # shared values would become YAML aliases
        self.project.write("chart/templates/all.yaml", yaml.dump_all(plain, Dumper=yaml.CSafeDumper))
        self.project.write("chart/Chart.yaml", {"apiVersion": "v2", "name": "web", "version": "1.0.0"})
        self.project.plan({"kubernetes": {"manifests": ["chart/templates"]}, **step})

    def serving(self):
        return self.kube.serving()

    def is_settled(self):
        return len(self.kube.api("GET", self.kube.path("pods"))["items"]) == len(self.kube.pods())

    def fingerprint(self):
        """It differs once anything has been deployed."""
        items = [item for plural in ("deployments", "jobs", "pods") for item in self.kube.list(plural)]
        return sorted((item["metadata"]["uid"], item["metadata"].get("generation")) for item in items)

    @contextmanager
    def tapped(self, delay=0.0):
        server, kube = urlsplit(node.SERVER), self.kube
        tls = ssl.create_default_context(cafile=kube.cluster.state / "pki/apiserver.crt")
        with closing(kube.cluster.inside(Tap, server.hostname, server.port, tls, kube.token, delay)) as tap:
            yield tap, {"KUBECONFIG": str(kube.write_kubeconfig("tapped", {"token": kube.token}, tap.url))}
