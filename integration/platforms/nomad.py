"""A service job on a real Nomad agent. What is pruned is the tags of its earlier versions."""

import secrets
from contextlib import contextmanager

from integration.nomad.jobs import SLEEP, jobspec
from integration.platforms.base import SECRET_VALUE, Platform, Release
from testkit.waiting import eventually

_CRASH = "echo cannot reach the $(echo data)base $NOMAD_META_password >&2; exit 1"
_NO_LOGS = "logs {\n disabled = true\n}"  # saves a process for each task
_STAYS_DOWN = 'restart {\n attempts = 5\n delay = "10m"\n interval = "1h"\n}'


class Nomad(Platform):
    has_canaries = has_jobs = fences_nodes = True

    def __init__(self, project, fixture):
        super().__init__(project, fixture)
        self.agent = fixture("nomad_agents")()
        self.job, self.address = f"app-{secrets.token_hex(3)}", self.agent.address
        project.env |= self.agent.env
        self.cleanup.callback(self._purge)

    def step(self, release):
        self.project.write("app.hcl.j2", self._jobspec(release))
        return {"nomad": {"job": "app.hcl.j2"}}

    def wait(self, release):
        return {"restarts": 0}

    def migration(self, release):
        script = f"echo $VERSION >> {self.migration_log}"
        spec = jobspec(
            f"{self.job}-migrate", kind="batch", count=1, script=script, version=release.version, extra=_NO_LOGS
        )
        self.project.write("migrate.hcl", spec)
        return {"nomad": {"job": "migrate.hcl"}}

    def deploy_by_hand(self, version):
        self.agent.deploy_by_hand(self.job, self._jobspec(Release(version)))

    def sicken(self):
        sick = self.agent.running(self.job)[0]["ID"]
        self.agent.kill_task(sick)
        eventually(lambda: self.agent.get(f"allocation/{sick}")["ClientStatus"] != "running")

    @contextmanager
    def sick_node(self, version):
        """With one node the replacement has nowhere to go: the first try soon gives up, and the next sets no fence."""

        def recovery(first):
            self.write(version, options={"wait": {"blocked_for": "2s" if first else "60s"}})
            return ["--allow", "fence-node"] * first

        self.sicken()
        yield recovery

    def instances(self):
        def look(stub):
            job = self.agent.get(f"allocation/{stub['ID']}")["Job"]
            return _version(job), stub["ClientStatus"] == "running"

        return sorted(map(look, self._wanted()))

    def rollouts(self):
        job = self.agent.get(f"job/{self.job}")
        return job["Version"] + 1 if job else 0

    def locks(self):
        return [path for path in self.agent.locks() if self.job in path]

    def flags(self):
        return [f"ineligible {n['Name']}" for n in self.agent.get("nodes") if n["SchedulingEligibility"] != "eligible"]

    def canaries(self):
        return [f"canary {a['ID']}" for a in self._wanted() if (a["DeploymentStatus"] or {}).get("Canary")]

    def stored(self):
        return {_version(job) for job in self.agent.get(f"job/{self.job}/versions")["Versions"] if job["VersionTag"]}

    def connect_to(self, url, ca_file):
        self.project.env |= {"NOMAD_ADDR": url, "NOMAD_CACERT": str(ca_file)}

    def is_write(self, method, path):
        return method != "GET" and not path.partition("?")[0].endswith(("/parse", "/plan", "/evaluate"))

    def _jobspec(self, release):
        # However slowly a broken task gets to its end, Nomad must not call it healthy meanwhile.
        update = {"min_healthy_time": "60s" if release.broken else "100ms", "max_parallel": release.instances}
        password = SECRET_VALUE.replace("{{", "[[").replace("}}", "]]") if release.secret else ""
        return jobspec(
            self.job,
            count=release.instances,
            update=update | ({"canary": 1} if release.manual else {}),
            restart=_STAYS_DOWN,
            script=_CRASH if release.broken else SLEEP,
            top=f'meta {{\n password = "{password}"\n}}',
            version=release.version,
            extra="" if release.broken else _NO_LOGS,
        )

    def _wanted(self):
        placed = self.agent.get(f"job/{self.job}/allocations") or []
        return [a for a in placed if a["DesiredStatus"] == "run" and not a.get("NextAllocation")]

    def _purge(self):
        for job in self.agent.get("jobs", prefix=self.job):
            self.agent.call("DELETE", f"job/{job['ID']}", purge="true")
        for variable in self.agent.get("vars", prefix=f"deployer/job/{self.job}") or []:
            self.agent.call("DELETE", f"var/{variable['Path']}")
        for node in self.agent.get("nodes"):
            self.agent.call("POST", f"node/{node['ID']}/eligibility", {"Eligibility": "eligible"})


def _version(job):
    return int(job["TaskGroups"][0]["Tasks"][0]["Env"]["VERSION"])
