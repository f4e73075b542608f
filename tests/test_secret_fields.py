"""What the record keeps about secret fields, and what a platform's own rendering gives away."""

import hashlib
import json
from types import SimpleNamespace

import pytest

from deployer.contracts.values import Version
from deployer.errors import Invalid, Unreachable
from deployer.report.events import Reporter
from deployer.report.masking import Masker
from deployer.secret_fields import SecretFields
from deployer.stand_ins import derive

OLD, NEW = Version("old", "old"), Version("new", "new")


def context(memo, *versions, secret=""):
    journal = SimpleNamespace(memo=memo, versions=versions, last_good=next(iter(versions), None))
    journal.remember, reporter = memo.__setitem__, Reporter()
    reporter.masker.hide(secret)
    return SimpleNamespace(journal=journal, reporter=reporter)


def job(url, colour="red", **more):
    return {
        "image": "web:1",
        "count": 2,
        "env": [{"name": "URL", "value": url}, {"name": "C", "value": colour}],
        **more,
    }


def hidden(fields, document, version=None):
    values = fields.values_in(document, version)
    return [value for value in ("web:1", 2, "red", "db:hunter2") if values.hides(value)]


def test_a_field_stays_secret_after_the_plan_drops_the_secret():
    memo = {}
    SecretFields(context(memo, secret="hunter2"), job("db:hunter2", files={"key-hunter2": "x"})).remember()
    SecretFields(context(memo, OLD), job("db")).remember()
    assert "hunter2" not in json.dumps(memo)
    fields = SecretFields(context(memo, NEW, OLD))
    assert hidden(fields, job("db:hunter2"), OLD) == ["db:hunter2"]
    assert fields.values_in({"files": {"key-hunter2": "x"}}).path("files.key-hunter2") == "files.***"


def test_all_text_of_a_version_from_before_the_list_is_hidden_also_after_a_rollback_to_it():
    memo, live = {}, job("db:hunter2")
    assert hidden(SecretFields(context(memo, OLD), job("db")), live) == ["red", "db:hunter2"]
    SecretFields(context(memo, OLD), job("db")).remember()
    assert hidden(SecretFields(context(memo, NEW, OLD)), live) == []
    assert hidden(SecretFields(context(memo, NEW, OLD)), live, OLD) == ["red", "db:hunter2"]
    assert hidden(SecretFields(context(memo, OLD, NEW)), live) == ["red", "db:hunter2"]


def test_what_was_deployed_by_hand_is_hidden_only_if_the_plan_has_a_secret():
    assert hidden(SecretFields(context({}), job("db")), job("db:hunter2")) == []
    assert "db:hunter2" in hidden(SecretFields(context({}, secret="other"), job("db", "other")), job("db:hunter2"))


def test_too_many_fields_for_the_record_become_all_fields():
    memo = {}
    SecretFields(context(memo, secret="hunter2"), {f"key{n}": "hunter2" for n in range(600)}).remember()
    assert len(json.dumps(memo)) < 100
    assert hidden(SecretFields(context(memo, NEW)), job("db:hunter2")) == ["red", "db:hunter2"]


def chart(values):
    if values["type"] != "ClusterIP":
        raise Invalid("`type` must be ClusterIP")
    return {"sum": hashlib.sha256(values["pw"].encode()).hexdigest(), "short": values["pw"][:2], "tag": values["tag"]}


@pytest.mark.parametrize("secrets", [["hunter2-Xq"], ["hunter2-Xq", "ClusterIP"]])
def test_what_a_platform_derives_is_hidden_and_the_rest_is_not(secrets):
    masker = Masker()
    for secret in secrets:
        masker.hide(secret)
    made = derive(masker, {"pw": "hunter2-Xq", "type": "ClusterIP", "tag": "release-2024-01-01"}, chart)
    assert [key for key, value in made.items() if masker.is_secret(value)] == ["sum", "short"]
    assert masker.text(f"{made['sum']} hu") == "*** hu"


def test_everything_is_secret_if_the_platform_takes_no_stand_in_and_nothing_is_guessed_if_it_is_down():
    masker = Masker()
    masker.hide("hunter2-Xq")

    def strict(text, error):
        if text != "hunter2-Xq":
            raise error
        return {"a": text.upper(), "b": text[::-1] * 2}

    with pytest.raises(Unreachable):
        derive(masker, "hunter2-Xq", lambda text: strict(text, Unreachable("down")))
    made = derive(masker, "hunter2-Xq", lambda text: strict(text, Invalid("wrong")))
    assert masker.value(made) == {"a": "***", "b": "***"}


def test_a_platforms_error_is_searched_too():
    masker = Masker()
    masker.hide("hunter2-Xq")

    def failing(text):
        raise Invalid(f"{text.upper()} is too weak")

    with pytest.raises(Invalid) as caught:
        derive(masker, "hunter2-Xq", failing)
    assert masker.text(caught.value.cause) == "*** is too weak"
