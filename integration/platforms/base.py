"""What a test may ask of any platform. No answer comes from deployer: each is read from the platform itself."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from dataclasses import dataclass

from testkit.waiting import eventually

SECRET = "pl4in/s3cret+of&the=plan"
SECRET_VALUE = "{{ password }}"  # how a plan uses it


@dataclass(frozen=True)
class Release:
    """What a plan asks for."""

    version: int
    broken: bool = False  # it never becomes healthy, and the platform's evidence holds `Platform.symptom`
    manual: bool = False  # it stops at canaries
    secret: bool = False  # it is given SECRET, and where it has a log, a broken one prints it
    migration: bool = False  # one comes first, and is due once for each version
    instances: int = 2  # where the platform has a choice


class Platform(ABC):
    """One application on one platform, and `project` with a plan for it, whose main step is `app`.

    `fixture(name)` gives a pytest fixture, for servers that tests share. What is put on `cleanup` ends with the test.
    """

    symptom = "cannot reach the database"
    has_canaries = False
    has_jobs = False  # it runs the migration itself; elsewhere that is a `command` step
    prunes = True
    recreates = True
    # It has `sick_node(version)`: while an instance needs its node fenced, that gives `recover`'s arguments.
    fences_nodes = False
    local_state = False  # the record and the lock are in the state directory
    address = None  # the URL of its API, if any; `connect_to(url, ca_file)` then points later runs at another

    def __init__(self, project, fixture):
        self.project, self.cleanup = project, ExitStack()
        self.migration_log = project.path.parent / "migrations"
        self.migration_log.touch()
        project.env["APP_PASSWORD"] = SECRET

    # Arranging

    def write(self, version, *, keep=3, options=None, **release):
        """Write plan.yaml and its files. `release` holds fields of `Release`, and `options` more keys of the step."""
        release = Release(version, **release)
        step = {"name": "app", **self.step(release), **(options or {})}
        step["wait"] = {"stable_for": "0s", **self.wait(release), **step.get("wait", {})}
        step |= {"promote": "manual"} if release.manual else {}
        step |= {"prune": False if keep is None else {"keep": keep}} if self.prunes else {}
        migration = release.migration and self.migration(release)
        first = [{"name": "migrate", **migration}] if migration else []
        secrets = {"password": {"env": "APP_PASSWORD"}} if release.secret else {}
        self.project.plan(*first, step, vars={"version": version}, secrets=secrets)

    def deploy(self, version, *args, **keys):
        """`write`, then `deployer run` with these arguments."""
        self.write(version, **keys)
        return self.project.run(*args)

    def new_machine(self):
        """As far as the target allows it, later runs have an empty state directory."""
        if not self.local_state:
            self.project.new_machine()

    @abstractmethod
    def step(self, release):
        """Write the release's files, and give its step. Each version brings something that can later be pruned."""

    def wait(self, release):
        """The step's `wait` keys that make a failure quick."""
        return {}

    def migration(self, release):
        """The step `migrate`, or None if the main step runs the migration."""
        return {"command": {"run": ["sh", "-c", f"echo {release.version} >> {self.migration_log}"]}, "when": "changed"}

    @abstractmethod
    def deploy_by_hand(self, version):
        """With the platform's own tool, until it is healthy."""

    @abstractmethod
    def sicken(self):
        """Break one instance so that it stays broken, though its version is good."""

    # Looking

    @abstractmethod
    def instances(self):
        """(version, is it healthy) for each instance that is meant to run, canaries too."""

    @abstractmethod
    def rollouts(self):
        """A count that grows by one whenever the platform is given a version to roll out."""

    @abstractmethod
    def locks(self):
        """Deployer's locks, expired or not."""

    def flags(self):
        """Ignore flags, cordons and the like."""
        return []

    def canaries(self):
        return []

    def stored(self):
        """The versions of which something prunable exists. It may include the live one."""
        return set()

    def migrations(self):
        """The version of each run of the migration, in order."""
        return [int(line) for line in self.migration_log.read_text().split()]

    def serves(self, version):
        return set(self.instances()) == {(version, True)}

    def litter(self):
        """What no finished command may leave behind."""
        return [*self.locks(), *self.flags(), *self.canaries()]

    def assert_settled(self, version):
        """This instant, with no wait: a command that has exited claims it."""
        instances, litter = self.instances(), self.litter()
        assert set(instances) == {(version, True)}, f"wanted version {version}, and found {instances}"
        assert not litter, f"left behind: {litter}"

    def await_serving(self, version):
        eventually(lambda: self.serves(version), 180, 0.2)

    # For a proxy between deployer and `address`

    def is_write(self, method, path):
        """`path` includes the query."""
        return method != "GET"

    def on_its_network(self, call):
        return call()


def local_locks(project):
    return [str(file) for file in (project.home / "state").glob("*/lock")]
