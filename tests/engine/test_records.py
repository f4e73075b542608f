"""What a release stored opens in every later one. The files in records/ are as it wrote them; never edit them."""

import json
import shutil
from pathlib import Path

import pytest

from deployer.contracts.store import Stored, unpack
from deployer.state.holder import Holder
from deployer.state.record import KEPT_RELEASES, Record, decode, encode

RECORDS = Path(__file__).parent / "records"
SLOT = ("web", "record")


def holds(whole, part):
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.parametrize("file", sorted(RECORDS.glob("*/*.record")), ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_a_stored_record_opens_whole(file):
    text = file.read_text()
    record = decode(text, "a test")
    assert record.good
    assert holds(unpack(encode(record, 900_000)), unpack(text))


@pytest.mark.parametrize("file", sorted(RECORDS.glob("*/*.lock")), ids=lambda file: file.parent.name)
def test_a_stored_lock_names_its_holder_and_expires(file):
    holder = Holder.model_validate_json(file.read_text())
    assert "deployer run" in holder.describe()
    assert (holder.expired(holder.renewed + 10), holder.expired(holder.renewed + 60)) == (False, True)


@pytest.mark.parametrize("folder", sorted(RECORDS.glob("*/project")), ids=lambda folder: folder.parent.name)
def test_a_stored_state_directory_is_found_and_rolled_back(deployer, tmp_path, folder):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    deployer("rollback", "plan.yaml").expect(0)
    assert Path("live").read_text() == "1\n"


@pytest.mark.parametrize("command", ["run", "rollback", "status", "destroy"])
@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('{"format": 2, "releases": {"of": "another shape"}}', "newer-record"),
        ('{"format": 1, "releases": [{"num', "damaged-record"),
        ("zlib:AAAA", "damaged-record"),
        ("[]", "damaged-record"),
    ],
)
def test_a_record_that_cannot_be_read_is_refused_untouched(driver, world, command, text, reason):
    stored = world.slots[SLOT] = Stored(text, "1")
    result = driver.do(command, "v1")
    assert (result.exit_code, result.reason, world.slots) == (3, reason, {SLOT: stored})
    assert set(world.log) <= {"lock"}


def test_fields_that_a_later_release_added_survive(driver, world):
    driver.run("v1")
    later = json.loads(world.slots[SLOT].text) | {"added": 1}
    later["releases"][0]["added"] = 2
    world.slots[SLOT] = Stored(json.dumps(later), "later")
    driver.run("v2")
    now = json.loads(world.slots[SLOT].text)
    assert (now["added"], now["releases"][0]["added"], len(now["releases"])) == (1, 2, 2)


def test_a_long_history_is_cut_to_fit_and_keeps_its_good_releases(driver, world):
    driver.run("v1")
    driver.run("crash")
    good, bad = decode(world.slots[SLOT].text, "a test").releases
    releases = [good, *(bad.model_copy(update={"number": number}) for number in range(2, 60))]
    record = Record(releases=releases, owned=[f"ConfigMap/shop/settings-{number}" for number in range(10_000)])
    kept = decode(encode(record, 60_000), "a test")
    assert (len(kept.releases), len(kept.owned)) == (KEPT_RELEASES, 10_000)
    assert (kept.good[0].number, kept.last.number) == (1, 59)


def test_a_damaged_record_does_not_stand_in_the_way_of_unlock(deployer, tmp_path):
    shutil.copytree(RECORDS / "format-1/project", tmp_path, dirs_exist_ok=True)
    next(tmp_path.glob("state/*/record")).write_text("{")
    deployer("unlock", "plan.yaml").expect(0)
    assert "damaged-record" in deployer("status", "plan.yaml").expect(3).text
