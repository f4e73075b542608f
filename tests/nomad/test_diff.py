"""Nomad's plan as lines, without the values that are or were secrets."""

from deployer.report.masking import Masker
from deployer.secret_fields import SecretValues
from deployer.targets.nomad.delivery.diff import plan_lines


def lines(*fields, old=(), new=()):
    masker = Masker()
    masker.hide("new-key")
    listed = [{"Type": kind, "Name": name, "Old": was, "New": now} for kind, name, was, now in fields]
    plan = {"Diff": {"ID": "web", "Type": "Edited", "Fields": listed}}
    return plan_lines(plan, SecretValues(masker, old), SecretValues(masker, new))[1:]


def test_an_old_secret_is_hidden_wherever_it_stood_and_other_values_are_not():
    assert lines(
        ("Edited", "Env[TAG]", "1", "2"),
        ("Edited", "Env[KEY]", "old-key", "new-key"),
        ("Edited", "Header[Token]", "[old-key]", "[none]"),
        ("Edited", "Template", "a\nkey=old-key", "a\nkey=new-key"),
        old={"old-key", "a\nkey=old-key"},
    ) == [
        '~   Env[TAG]: "1" -> "2"',
        '~   Env[KEY]: *** -> "***"',
        '~   Header[Token]: *** -> "[none]"',
        "~   Template:",
        "      a",
        "-     ***",
        "+     key=***",
    ]


def test_a_rollback_shows_no_line_of_a_file_that_held_a_secret():
    was, now = "pw=same\nport=1", "pw=same\nport=2"
    assert "same" not in str(lines(("Edited", "Template", was, now), old={was}, new={now}))


def test_a_removed_value_is_not_shown():
    assert lines(("Deleted", "Env[KEY]", "old-key", "")) == ["-   Env[KEY]"]
