import socket

import pytest

from deployer.engine import notifications
from integration.pipelines.servers import Remote
from testkit.cli import shell, write_plan


def test_start_and_result_arrive_in_order_and_only_from_commands_that_deploy(deployer, receiver):
    write_plan(shell("true"), notify={"url": receiver.url, "headers": {"X-Key": "k"}})
    for command in ("validate", "diff", "run", "status"):
        deployer(command, "plan.yaml").expect(0)
    start, result = receiver.bodies
    assert (start["event"], start["plan"], start["command"]) == ("start", "shop", "run")
    assert (result["event"], result["outcome"], result["release"]) == ("result", "deployed", 1)
    assert receiver.headers["X-Key"] == "k"


def test_slack_gets_failures_as_inert_text_without_secrets(deployer, receiver):
    write_plan(
        shell("true", checks=[{"command": ["test", "<!channel> ``` {{ key }}", "=", ""]}]),
        secrets={"key": {"env": "KEY"}},
        notify=[
            {"url": receiver.url, "format": "slack", "events": "failure"},
            {"url": receiver.url, "events": "success"},
        ],
    )
    deployer("run", "plan.yaml", KEY="hunter2hunter2").expect(1)
    ((key, text),) = [item for body in receiver.bodies for item in body.items()]
    assert key == "text" and text.startswith("shop release 1: failed")
    assert "&lt;!channel&gt; ''' ***" in text and text.count("```") == 2


@pytest.mark.parametrize(
    ("statuses", "sent", "warning"),
    [([500], 1, "it answered 500"), ([307], 1, "it answered 307"), ([0], 1, "no answer"), ([429], 2, None)],
)
def test_a_failed_notification_is_a_warning_and_is_repeated_only_if_refused(
    deployer, receiver, statuses, sent, warning
):
    receiver.statuses = statuses
    write_plan(shell("true"), notify={"url": receiver.url, "events": "result"})
    run = deployer("run", "plan.yaml").expect(0)
    assert len(receiver.bodies) == sent
    assert f"could not notify 127.0.0.1: {warning}" in run.stderr if warning else "could not" not in run.stderr
    assert "T0KEN" not in run.text


def test_a_receiver_that_never_answers_does_not_hold_the_result(deployer, monkeypatch):
    monkeypatch.setattr(notifications, "_SECONDS_TO_DELIVER", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        write_plan(shell("true"), notify=f"http://127.0.0.1:{deaf.getsockname()[1]}")
        assert "no answer in time" in deployer("run", "plan.yaml").expect(0).stderr


def test_a_rollback_needs_no_webhook_secret(deployer, receiver):
    write_plan(shell("true", rollback="true"), secrets={"hook": {"env": "HOOK"}}, notify="{{ hook }}")
    deployer("run", "plan.yaml", HOOK=receiver.url).expect(0)
    deployer("rollback", "plan.yaml").expect(0)
    assert len(receiver.bodies) == 2


def test_a_poller_says_nothing_about_commits_that_it_skips(deployer, receiver, tmp_path):
    remote = Remote(tmp_path / "remote")
    for _ in range(2):
        remote.commit({"plan.yaml": {"name": "shop", "notify": receiver.url, "steps": [shell("false")]}})
        deployer("watch", "plan.yaml", "--repo", "remote", "--once").expect(1)
    assert [(body["event"], body["commit"]) for body in receiver.bodies] == [
        (event, remote.git("rev-parse", "HEAD~")) for event in ("start", "result")
    ]


def test_a_bad_address_is_a_mistake_in_the_plan(deployer):
    write_plan(shell("true"), notify="hooks.example.com")
    assert "plan.yaml:3: `notify`: expected a URL" in deployer("validate", "plan.yaml").expect(2).stdout
