"""What is killed, what is run afterwards, and how that must end.

Each is a generator. It starts with `story.good` live, yields the arguments of the run to kill, and is resumed on a new
machine. It leaves `story.good` live, so the next point can start from there.
"""

from dataclasses import dataclass

RUN, PROMOTE, ROLLBACK, PRUNE = ((command, "plan.yaml") for command in ("run", "promote", "rollback", "prune"))
OPERATIONS = {}


@dataclass
class Story:
    platform: object
    instances: int = 1
    good: int = 0  # the last version known to be good
    newest: int = 0

    def write(self, **release):
        """A plan for a new version."""
        self.newest += 1
        self.platform.write(self.newest, **{"instances": self.instances, "keep": None, **release})
        return self.newest

    def deploy(self, **release):
        version = self.write(**release)
        self.run(*RUN).expect(0, "deployed")
        self.ends_on(version)

    def run(self, *arguments):
        return self.platform.project.deployer(*arguments)

    def ends_on(self, version):
        self.platform.assert_settled(version)
        self.good = version

    def recorded(self, version):
        """The status of each release of this version."""
        releases = self.run("history", "plan.yaml").expect(0).steps["app"]["details"]["releases"]
        return [release["status"] for release in releases if release["variables"].get("version") == version]

    def is_recorded_good(self, version):
        return self.recorded(version) in (["healthy"], ["deployed"])


def operation(needs=None, fresh=False, instances=1):
    """`fresh` ones start with nothing deployed."""

    def register(function):
        function.needs, function.fresh, function.instances = needs, fresh, instances
        OPERATIONS[function.__name__.replace("_", "-")] = function
        return function

    return register


@operation(fresh=True)
def first_deploy(story):
    version = story.write()
    yield RUN
    story.run(*RUN).expect(0)
    story.ends_on(version)


@operation()
def deploy(story):
    platform = story.platform
    version = story.write(migration=platform.has_jobs, secret=True)
    yield RUN
    story.run(*RUN).expect(0)
    story.ends_on(version)
    assert platform.migrations().count(version) == platform.has_jobs, f"migrations: {platform.migrations()}"


@operation()
def deploy_then_broken(story):
    version = story.write()
    yield RUN
    back = version if story.is_recorded_good(version) else story.good
    story.write(broken=True)
    story.run(*RUN).expect(1, "rolled-back")
    story.ends_on(back)


@operation()
def deploy_then_rollback(story):
    """A run that was killed before it wrote its intent has begun nothing, so `rollback` takes back the one before."""
    earlier = story.good
    story.deploy()
    version = story.write()
    yield RUN
    begun = story.recorded(version)
    story.run(*ROLLBACK).expect(0, "rolled-back")
    story.ends_on(story.good if begun else earlier)


@operation(needs="has_canaries")
def canary_then_rollback(story):
    story.write(manual=True)
    yield RUN
    story.run(*RUN).expect(0, "awaiting-promotion")
    assert story.platform.canaries() and (story.good, True) in story.platform.instances()
    story.run(*ROLLBACK).expect(0, "rolled-back")
    story.ends_on(story.good)


@operation(needs="has_canaries")
def promotion(story):
    version = story.write(manual=True)
    story.run(*RUN).expect(0, "awaiting-promotion")
    yield PROMOTE
    story.run(*PROMOTE).expect(0)
    story.ends_on(version)


@operation()
def automatic_rollback(story):
    story.write(broken=True)
    yield RUN
    story.run(*RUN).expect(1, "rolled-back")
    story.ends_on(story.good)


@operation()
def rollback(story):
    """Once a rollback has released its lock it is complete, and a second one would rightly go further back."""
    earlier = story.good
    story.deploy()
    yield ROLLBACK
    if story.is_recorded_good(story.good) or story.platform.locks():
        story.run(*ROLLBACK).expect(0, "rolled-back")
    story.ends_on(earlier)


@operation(needs="prunes")
def prune(story):
    platform, kept = story.platform, None
    while kept is None or not platform.stored() - {kept, story.good}:
        kept = story.good
        story.deploy()
    platform.write(story.good, instances=story.instances, keep=1)
    yield PRUNE
    story.run(*PRUNE).expect(0)
    story.ends_on(story.good)
    assert platform.stored() - {story.good} == {kept}, f"wanted {kept} kept, and found {platform.stored()}"


@operation(needs="recreates", instances=2)
def recover(story):
    platform = story.platform
    platform.sicken()
    yield ("recover", "plan.yaml", "--yes")
    rerun = story.run("recover", "plan.yaml", "--yes").expect(0)
    story.ends_on(story.good)
    assert rerun.step["verified"], rerun.text


@operation(needs="fences_nodes", instances=2)
def recover_with_a_node_fenced(story):
    platform = story.platform
    with platform.sick_node(story.good) as recovery:
        yield ("recover", "plan.yaml", "--yes", *recovery(first=True))
        story.run("recover", "plan.yaml", "--yes", *recovery(first=False)).expect(0)
        story.ends_on(story.good)
