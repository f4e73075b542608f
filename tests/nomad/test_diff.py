"""A diff cannot show a secret that the plan once had, since nobody declares those."""

from deployer.targets.nomad.diff import diff_lines


def lines(*fields):
    listed = [{"Type": kind, "Name": name, "Old": old, "New": new} for kind, name, old, new in fields]
    return diff_lines(
        {"Diff": {"ID": "web", "Type": "Edited", "Fields": listed}}, lambda t: t.replace("new-key", "***")
    )


def test_old_values_are_shown_when_no_secret_is_about():
    assert lines(("Edited", "Env[TAG]", "1", "2"))[1:] == ['~   Env[TAG]: "1" -> "2"']


def test_a_rotated_secret_is_hidden_wherever_it_stood():
    shown = lines(
        ("Edited", "Env[KEY]", "old-key", "new-key"),
        ("Edited", "args[1]", "old-key", "--verbose"),
        ("Edited", "Template", "a\nkey=old-key", "a\nkey=new-key"),
    )
    assert "old-key" not in str(shown) and "--verbose" in str(shown)


def test_a_removed_value_is_not_shown():
    assert lines(("Deleted", "Env[KEY]", "old-key", ""))[1:] == ["-   Env[KEY]"]
