import pytest

from deployer.targets.steamcmd.remedies import MOST_RUNS, Remedies
from deployer.targets.steamcmd.transcript import Cure, Transcript, Trouble, progress_in, update_trouble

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
    assert update_trouble(Transcript([*NOISE, success], 0), 740) is None


@pytest.mark.parametrize(
    ("line", "reason", "cure"),
    [
        ("Error! App '740' state is 0x202 after update job.", "disk-full", Cure.NONE),
        ("Error! App '740' state is 0x206 after update job.", "update-incomplete", Cure.RETRY),
        ("Error! State is 0x402 after update job.", "update-incomplete", Cure.RETRY),
        ("Error! App '740' state is is 0x2 after update job.", "update-incomplete", Cure.RETRY),
        ("ERROR! App '740' state is 0x6 after update job.", "update-stuck", Cure.DROP_MANIFEST),
        ("Error! App '740' state is 0x602 after update job.", "update-damaged", Cure.VALIDATE),
        ("Error! App '740' state is 0x606 after update job.", "disk-write", Cure.RETRY_ONCE),
        ("Error! App '740' state is 0x6A6 after update job.", "update-damaged", Cure.VALIDATE),
        ("ERROR! Timed out waiting for AppInfo update.", "appinfo-timeout", Cure.CLEAR_CACHES),
        ("ERROR! AppInfo request for AppId 740 returned error 16.", "appinfo-timeout", Cure.CLEAR_CACHES),
        ("ERROR! Failed to install app '740' (Missing configuration)", "missing-configuration", Cure.RETRY),
        ("ERROR! Failed to install app '740' (No subscription)", "no-subscription", Cure.NONE),
        ("ERROR! Password check for AppId 740 returned error Failure.", "branch-password", Cure.NONE),
        ("ERROR! Something new", "steamcmd-error", Cure.RETRY),
        ("Waiting for user info...FAILED (Timed out)", "no-connection", Cure.RETRY),
        ("Waiting for user info...FAILED. Timed out.", "no-connection", Cure.RETRY),
        ("FAILED login with result code Rate Limit Exceeded", "rate-limited", Cure.NONE),
        ("Login Failure: Rate Limit Exceeded (84)", "rate-limited", Cure.NONE),
        ("Logging in user 'a' [U:1:0] to Steam Public...FAILED (Invalid Password)", "login-failed", Cure.NONE),
        ("Login Failure: Account Logon Denied (63)", "login-failed", Cure.NONE),
        ("FAILED (Account Disabled)", "login-failed", Cure.NONE),
        ("password: ", "login-failed", Cure.NONE),
        ("Two-factor code:", "steam-guard", Cure.NONE),
    ],
)
def test_an_error_counts_despite_exit_0_and_a_success_line(line, reason, cure):
    trouble = update_trouble(Transcript([*NOISE, line, SUCCESS], 0), 740)
    assert (trouble.reason, trouble.cure) == (reason, cure)


@pytest.mark.parametrize(
    ("said", "reason"),
    [
        (Transcript([SUCCESS], 134), "steamcmd-crashed"),
        (Transcript(["Success! App '7400' fully installed."], 0), "no-outcome"),
        (Transcript([SUCCESS], None, stalled="no progress"), "stalled"),
        (Transcript(["Error! State is 0x206 after update job."], 8, "(Not enough disk quota)"), "disk-full"),
        (Transcript(["FAILED (Invalid Password)", "ERROR! Failed to request AppInfo update"], 8), "login-failed"),
    ],
)
def test_what_one_line_does_not_tell(said, reason):
    assert update_trouble(said, 740).reason == reason


def test_progress_with_a_decimal_comma():
    assert progress_in(NOISE[-1]).percent == 12.49


@pytest.mark.parametrize(
    ("cure", "allowed", "answers"),
    [
        (Cure.NONE, True, [Cure.NONE]),
        (Cure.RETRY_ONCE, False, [Cure.RETRY, Cure.NONE]),
        (Cure.CLEAR_CACHES, True, [Cure.CLEAR_CACHES, Cure.RETRY, Cure.RETRY, Cure.NONE]),
        (Cure.DROP_MANIFEST, True, [Cure.RETRY, Cure.DROP_MANIFEST, Cure.RETRY, Cure.NONE]),
        (Cure.VALIDATE, False, [Cure.RETRY, Cure.RETRY, Cure.RETRY, Cure.NONE]),
    ],
)
def test_each_repair_is_applied_once(cure, allowed, answers):
    remedies = Remedies(4, {cure} if allowed else set())
    assert [remedies.after(Trouble("same", "", cure)) for _ in answers] == answers


def test_a_download_that_gets_further_is_retried_but_not_for_ever():
    remedies = Remedies(2, set())
    answers = [remedies.after(Trouble("cut", "", Cure.RETRY), done) for done in range(1, MOST_RUNS + 1)]
    assert answers == [Cure.RETRY] * (MOST_RUNS - 1) + [Cure.NONE]
