"""SIGKILL after the writes of a release that shifts traffic, under steady requests. CI takes a seeded sample.

A ledger (see `python -m integration.resilience`) makes it take every write. Each run is then killed at its first
write at which none was killed before, and the next one goes on from there, on another machine. Releases follow each
other until one gets through with no kill, so that it has no write left untried. A kill before a write would find the
cluster as the one after the write before it does.
"""

import base64
import itertools
import json
import random
import re
import threading

import pytest

from deployer.contracts.store import unpack
from integration.canaries.apps import MANUAL, NOT_BAD, Deploys
from integration.kubernetes.gateway import ROUTES, Gateway, install
from integration.kubernetes.samples import config_map, env_from, service
from integration.kubernetes.traffic import app
from integration.resilience import ledger
from integration.resilience.proxy import Exchange, put_proxy_before

TARGETS = ("kubernetes", "helm")
SHARES = {"promotion": ["0%", "50%"], "blue-green": ["0%"], "rejection": ["50%"], "rollback": ["100%"]}
_MOST_KILLS, _MOST_RELEASES = 250, 8
# Pods, UIDs, digests, times, and the numbers of versions and revisions.
_INCIDENTAL = re.compile(r"(?<=canary)-[a-z0-9]+-[a-z0-9]{5}\b|[0-9a-f]{8}-[-0-9a-f]{27}|[0-9a-f]{6,}|\d+(, \d+)*")


class Writes:
    """Names a write by what it does, so that it has the same name in a later run or release."""

    def __init__(self):
        self.bundles, self._record = [], set()

    def name(self, exchange):
        request, body = re.sub(r"/pods/.*", "/pods/", str(exchange)), exchange.body.decode(errors="replace")
        if "/leases" in request:
            what = ""
        elif "sh.helm.release" in request + body:
            what = re.findall(r"pending-[a-z]+|deployed|superseded|failed", body)[:1]
        elif '"deployer/record"' in body:
            what = self._change_of_record(unpack(base64.b64decode(json.loads(body)["data"]["record"]).decode()))
        elif "/secrets" in request:  # stored manifests, which are named after their content
            named = exchange.command, (json.loads(body).get("metadata") or {}).get("name") or request
            self.bundles += [named] * (named not in self.bundles)
            return request.partition("/secrets")[0], [n for n in self.bundles if n[0] == named[0]].index(named)
        else:
            what = sorted(set(_leaves(json.loads(body or "{}"))))
        return _INCIDENTAL.sub("", request), str(what)

    def _change_of_record(self, record):
        before, self._record = self._record, set(_leaves([record["memo"], record["releases"][-1:]]))
        return sorted(before ^ self._record)


def _leaves(value, path=""):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(inner, f"{path}.{key}") if key != "managedFields" else ()
    elif isinstance(value, list):
        for inner in value:
            yield from _leaves(inner, f"{path}[{'+' * len(value) if path.endswith('stages') else ''}]")
    else:
        yield _INCIDENTAL.sub("", f"{path}={value}")


class Sweep:
    """Each release starts where the last one ended."""

    def __init__(self, platform, target, story):
        self._platform, self._kube, self._gateway = platform, platform.kube, Gateway(platform.kube)
        self._deploys, self._story = Deploys(platform.kube, target), story
        self._versions, self._good = itertools.count(2), "1"
        install(self._kube)
        self._plan("1")
        platform.project.run().expect(0, "deployed")
        self._written = self._routing()
        self._proxy, self._writes = put_proxy_before(platform), Writes()

    def release(self, is_fatal):
        """Runs until a run ends by itself. Gives the writes after which one was killed."""
        version, killed = f"{'bad' if self._story == 'rejection' else ''}{next(self._versions)}", []
        self._plan(version)
        self._writes.bundles.clear()
        with self._gateway.traffic(pause=0.05) as traffic:
            command = ["run", "plan.yaml"]
            if self._story == "rollback":
                self._platform.project.run().expect(0, "awaiting-promotion")
                command = ["rollback", "plan.yaml", "--to", "1"]
            while isinstance(ended := self._run(command, is_fatal), str):
                killed.append(ended)
                assert set(traffic.sample(5)) <= {self._good, version} and not traffic.lost, killed
            assert ended.code == (1 if self._story == "rejection" else 0), f"{killed}\n{ended.text}"
            self._good = self._good if self._story in ("rejection", "rollback") else version
            assert traffic.sample(10) == {self._good: 10}, killed
        assert (traffic.lost, self._deploys.leftovers(), self._routing()) == ([], [], self._written), killed
        return killed

    def _run(self, command, is_fatal):
        """Gives the run, or else the write after which it was killed."""
        last, one_by_one = [], threading.Lock()

        def meddle(exchange):
            if not exchange.is_write:
                return exchange.relay()
            with one_by_one:
                if last:
                    return None
                if not is_fatal(self._writes.name(exchange)):
                    return exchange.relay()
                last.append(str(exchange))
                exchange.forward()
                started.process.kill()
                started.process.wait()

        self._platform.new_machine()
        with one_by_one:
            self._proxy.meddle = meddle
            started = self._platform.project.start(*command)
        run = started.finish()
        self._proxy.meddle = Exchange.relay
        return last[0] if last else run

    def _plan(self, version):
        objects = [app(version, tag=1), service(), self._gateway.route()]
        if self._story == "blue-green":  # the longest way through a promotion
            web = app(version, tag=1, envFrom=env_from(), spec={"strategy": {"type": "Recreate"}})
            objects = [web, config_map(version=version), *objects[1:]]
        step = NOT_BAD | (MANUAL if self._story == "rollback" else {})
        # The proxy carries no port-forward.
        self._deploys.plan(*objects, canary={"traffic": SHARES[self._story]}, reach="direct", step=step)

    def _routing(self):
        return self._kube.get(ROUTES, "web")["spec"], self._kube.get("services", "web")["spec"]


def every_write(sweep, key):
    tried, numbers = set(), itertools.count(1)

    def is_new(name):
        new = name not in tried and len(tried) < _MOST_KILLS
        tried.add(name)
        return new

    for _ in range(_MOST_RELEASES):
        if not (killed := sweep.release(is_new)) and len(tried) < _MOST_KILLS:
            return {"outcome": "ran to the end"}
        for write in killed:
            ledger.record((*key, f"after {next(numbers)}"), True, outcome="killed", write=[write])
    raise AssertionError("the same write gets a new name each time")


def sample():
    seeded = random.Random("canaries")
    for target in TARGETS:
        yield target, seeded.choice(["promotion", "blue-green", "rejection"]), seeded.randint(12, 24)


@pytest.mark.parametrize(
    ("target", "story", "number"), list(itertools.product(TARGETS, SHARES, ["every"]) if ledger.is_full else sample())
)
def test_a_killed_canary_release_loses_no_request_and_leaves_nothing(open_platform, target, story, number):
    key, count = ("canaries", target, story), itertools.count(1)
    if number != "every":
        assert Sweep(open_platform(target), target, story).release(lambda name: next(count) == number)
    elif not ledger.results().get((*key, "all"), {}).get("passed"):
        result = ledger.attempt((*key, "all"), lambda: every_write(Sweep(open_platform(target), target, story), key))
        assert result["passed"], result["error"]
