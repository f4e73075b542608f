"""An unattended update waited for ever at the Steam Guard prompt, which ends in no line break."""

from integration.steamcmd.fixtures import is_alive
from testkit.waiting import eventually


def test_the_prompt_ends_the_run_after_one_login(steam, project):
    steam.account("alice", password="hunter-two", guard="email")
    secrets = {"password": {"env": "PASSWORD"}}
    steam.plan(served=True, username="alice", password="{{ password }}", secrets=secrets)
    run = project.run(env={"PASSWORD": "hunter-two"}).expect(3, "refused")
    assert run.step["reason"] == "steam-guard" and "Log in once by hand" in run.step["cause"]
    assert (len(steam.calls("login")), steam.controls) == (1, [])
    assert "hunter-two" not in run.text
    eventually(lambda: not is_alive(steam.hanging))
