import pytest

from deployer.targets.steamcmd.repairs import MOST_RUNS, RepairPlanner
from deployer.targets.steamcmd.transcript import Repair, SteamError, Transcript, progress_in, update_error

SUCCESS = "Success! App '740' fully installed."
NOISE = [
    "[S_API FAIL] SteamAPI_Init() failed; unable to locate a running instance of Steam",
    "Waiting for user info...Failed to init SDL priority manager: SDL not found",
    "Failed to set thread priority: per-thread setup failed",
    "WARNING: setlocale('en_US.UTF-8') failed, using locale: 'C'",
    "Looks like steam didn't shutdown cleanly, scheduling immediate update check",
    "Cached credentials not found.",
    '"@ShutdownOnFailedCommand" = "1"',
    "@NoPromptForPassword 1",
    '\t\t"name"\t\t"ERROR! FAILED (Invalid Password)"',
    " Update state (0x61) downloading, progress: 12,49 (1249 / 10000)",
]


@pytest.mark.parametrize("success", [SUCCESS, "Success! App '740' already up to date."])
def test_noise_is_no_failure(success):
    assert update_error(Transcript([*NOISE, success], 0), 740) is None


@pytest.mark.parametrize(
    ("line", "reason", "repair"),
    [
        ("Error! App '740' state is 0x202 after update job.", "disk-full", Repair.NONE),
        ("Error! App '740' state is 0x206 after update job.", "update-incomplete", Repair.RETRY),
        ("Error! State is 0x402 after update job.", "update-incomplete", Repair.RETRY),
        ("Error! App '740' state is is 0x2 after update job.", "update-incomplete", Repair.RETRY),
        ("ERROR! App '740' state is 0x6 after update job.", "update-stuck", Repair.DROP_MANIFEST),
        ("Error! App '740' state is 0x602 after update job.", "update-damaged", Repair.VALIDATE),
        ("Error! App '740' state is 0x606 after update job.", "disk-write", Repair.RETRY_ONCE),
        ("Error! App '740' state is 0x6A6 after update job.", "update-damaged", Repair.VALIDATE),
        ("ERROR! Timed out waiting for AppInfo update.", "appinfo-timeout", Repair.CLEAR_CACHES),
        ("ERROR! AppInfo request for AppId 740 returned error 16.", "appinfo-timeout", Repair.CLEAR_CACHES),
        ("ERROR! Failed to install app '740' (Missing configuration)", "missing-configuration", Repair.RETRY),
        ("ERROR! Failed to install app '740' (No subscription)", "no-subscription", Repair.NONE),
        ("ERROR! Password check for AppId 740 returned error Failure.", "branch-password", Repair.NONE),
        ("ERROR! Something new", "steamcmd-error", Repair.RETRY),
        ("Waiting for user info...FAILED (Timed out)", "no-connection", Repair.RETRY),
        ("Waiting for user info...FAILED. Timed out.", "no-connection", Repair.RETRY),
        ("FAILED login with result code Rate Limit Exceeded", "rate-limited", Repair.NONE),
        ("Login Failure: Rate Limit Exceeded (84)", "rate-limited", Repair.NONE),
        ("Logging in user 'a' [U:1:0] to Steam Public...FAILED (Invalid Password)", "login-failed", Repair.NONE),
        ("Login Failure: Account Logon Denied (63)", "login-failed", Repair.NONE),
        ("FAILED (Account Disabled)", "login-failed", Repair.NONE),
        ("password: ", "login-failed", Repair.NONE),
        ("Two-factor code:", "steam-guard", Repair.NONE),
    ],
)
def test_an_error_counts_despite_exit_0_and_a_success_line(line, reason, repair):
    error = update_error(Transcript([*NOISE, line, SUCCESS], 0), 740)
    assert (error.reason, error.repair) == (reason, repair)


@pytest.mark.parametrize(
    ("transcript", "reason"),
    [
        (Transcript([SUCCESS], 134), "steamcmd-crashed"),
        (Transcript(["Success! App '7400' fully installed."], 0), "no-outcome"),
        (Transcript([SUCCESS], None, stalled="no progress"), "stalled"),
        (Transcript(["Error! State is 0x206 after update job."], 8, "(Not enough disk quota)"), "disk-full"),
        (Transcript(["FAILED (Invalid Password)", "ERROR! Failed to request AppInfo update"], 8), "login-failed"),
    ],
)
def test_what_one_line_does_not_tell(transcript, reason):
    assert update_error(transcript, 740).reason == reason


def test_progress_with_a_decimal_comma():
    assert progress_in(NOISE[-1]).percent == 12.49


@pytest.mark.parametrize(
    ("repair", "allowed", "answers"),
    [
        (Repair.NONE, True, [Repair.NONE]),
        (Repair.RETRY_ONCE, False, [Repair.RETRY, Repair.NONE]),
        (Repair.CLEAR_CACHES, True, [Repair.CLEAR_CACHES, Repair.RETRY, Repair.RETRY, Repair.NONE]),
        (Repair.DROP_MANIFEST, True, [Repair.RETRY, Repair.DROP_MANIFEST, Repair.RETRY, Repair.NONE]),
        (Repair.VALIDATE, False, [Repair.RETRY, Repair.RETRY, Repair.RETRY, Repair.NONE]),
    ],
)
def test_each_repair_is_applied_once(repair, allowed, answers):
    planner = RepairPlanner(4, {repair} if allowed else set())
    assert [planner.after(SteamError("same", "", repair)) for _ in answers] == answers


def test_a_download_that_gets_further_is_retried_but_not_for_ever():
    planner = RepairPlanner(2, set())
    answers = [planner.after(SteamError("cut", "", Repair.RETRY), done) for done in range(1, MOST_RUNS + 1)]
    assert answers == [Repair.RETRY] * (MOST_RUNS - 1) + [Repair.NONE]
