"""What cannot be verified is named once for each kind and reason."""

from deployer.kube.health.unproven import by_kind
from deployer.kube.objects.model import Ref

SILENT, PAUSED = "it has no status", "it is paused"


def ref(kind, name):
    return Ref("example.com", kind, "default", name)


def test_many_objects_of_a_kind_share_a_line():
    reasons = {ref("PondMonitor", f"m{number}"): SILENT for number in range(45)}
    assert by_kind(reasons) == ["each of 45 PondMonitor objects (m0, m1, m2 and 42 more): it has no status"]


def test_another_kind_or_reason_has_its_own_line():
    reasons = {ref("Pond", "a"): SILENT, ref("Note", "b"): SILENT, ref("Pond", "c"): PAUSED, ref("Pond", "d"): SILENT}
    assert by_kind(reasons) == [
        "each of 2 Pond objects (a, d): it has no status",
        "Note/b: it has no status",
        "Pond/c: it is paused",
    ]
