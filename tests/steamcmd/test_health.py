import pytest
import vdf

from deployer.contracts.values import State
from deployer.targets.steamcmd import health, preflight
from deployer.targets.steamcmd.manifest import Build, Manifest, parse_manifest, published_builds
from deployer.targets.steamcmd.transcript import Transcript

BUILD = Build(740, "public", "100")
GOOD = Manifest(BUILD)


def manifest(**fields):
    return vdf.dumps({"AppState": {"appid": "740", "StateFlags": "4", "buildid": "100", **fields}}, pretty=True)


def info(build):
    depots = {"1": {"manifests": {"public": {"buildid": "1"}}}, "branches": {"Public": {"buildid": build}}}
    return vdf.dumps({"740": {"depots": depots}}, pretty=True).splitlines()


@pytest.mark.parametrize(
    ("fields", "branch"),
    [
        ({}, "public"),
        ({"TargetBuildID": "0", "UserConfig": {"BetaKey": ""}, "MountedConfig": {"BetaKey": "public"}}, "public"),
        ({"TargetBuildID": "100", "UserConfig": {"betakey": "Preview"}}, "preview"),
    ],
)
def test_healthy_manifests(fields, branch):
    assert parse_manifest(manifest(**fields), 740) == Manifest(Build(740, branch, "100"))


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (manifest(StateFlags="1542"), "0x606"),
        (manifest(BytesToDownload="9", BytesDownloaded="3"), "3 of 9 bytes are downloaded"),
        (manifest(BytesToStage="9"), "0 of 9 bytes are staged"),
        (manifest(TargetBuildID="101"), "build 101 is unfinished"),
        (manifest(UserConfig={"BetaKey": "preview"}, MountedConfig={}), "preview was asked for"),
        (manifest(buildid="0"), "names no build"),
        (manifest(appid="90"), "damaged"),
        (manifest()[:-3], "damaged"),
        ("", "damaged"),
        ("\0\0\0}", "damaged"),
    ],
)
def test_unhealthy_manifests(text, fault):
    assert fault in parse_manifest(text, 740).fault


@pytest.mark.parametrize(
    ("lines", "builds"),
    [
        (["AppID : 740, change number : 1/0", *info("7"), "Unloading Steam API...OK"], {"public": "7"}),
        ([*info("7")[:5], "IPC function call took too long", *info("7")[5:]], {"public": "7"}),
        (['"740"', "{", "}", *info("7")], {"public": "7"}),
        ([*info("6")[:-2], *info("7")], {"public": "7"}),
        (info("7")[:-1], {}),
        (['"740"', "{", "}"], {}),
        ([], {}),
    ],
)
def test_app_info(lines, builds):
    assert published_builds(lines, 740) == builds


@pytest.mark.parametrize(
    ("seen", "run", "state", "reason"),
    [
        (health.InstallStatus(GOOD), {}, State.HEALTHY, ""),
        (health.InstallStatus(None), {}, State.FAILED, "not-installed"),
        (health.InstallStatus(GOOD, missing="no binary"), {}, State.FAILED, "missing-files"),
        (health.InstallStatus(GOOD, unfinished=True), {}, State.FAILED, "unfinished"),
        (health.InstallStatus(Manifest(Build(740, "public", "101"))), {}, State.SUPERSEDED, "superseded"),
        (health.InstallStatus(GOOD, running=False), {}, State.FAILED, "not-running"),
        (health.InstallStatus(GOOD, running=False), {"just_started": True}, State.PROGRESSING, ""),
        (health.InstallStatus(GOOD, running=False), {"just_started": True, "crashes": 1}, State.FAILED, "crashed"),
    ],
)
def test_verdicts(seen, run, state, reason):
    verdict = health.judge(seen, BUILD.as_version(), **run)
    assert (verdict.state, verdict.reason) == (state, reason)


def test_an_unknown_build_is_never_taken_as_current():
    unknown = Build(740, "public", None)
    assert health.difference(health.InstallStatus(GOOD), unknown, forced=False).changed
    transcript = Transcript(["Success! App '740' fully installed."], 0)
    assert health.false_success(transcript, unknown, GOOD, GOOD, None).reason == "wrong-build"


@pytest.mark.parametrize(("free", "warnings"), [(9, [False]), (15, [True]), (20, [])])
def test_room_for_a_snapshot_and_the_staged_copy(free, warnings):
    assert [finding.warning for finding in preflight.space_findings(free, snapshot=10, installed=10)] == warnings
