"""Which jobs are copied to a Variable."""

import json
import random
from types import SimpleNamespace

import pytest

from deployer.contracts.store import Stored, unpack
from deployer.plan.sources import StepSources
from deployer.targets.nomad.records.archive import Archive
from deployer.targets.nomad.settings import NomadSettings
from deployer.targets.nomad.spec import credentials
from deployer.targets.nomad.spec.jobspec import read_jobspec


def job(name="web", **task):
    return {"ID": name, "TaskGroups": [{"Name": "app", "Tasks": [{"Name": "app", **task}]}]}


def template(text):
    return {"Templates": [{"EmbeddedTmpl": text, "DestPath": "secrets/app.env"}]}


@pytest.mark.parametrize(
    ("task", "found"),
    [
        ({"Env": {"DB_PASS": "x"}}, True),
        ({"Env": {"AWS_SECRET_ACCESS_KEY": "x"}}, True),
        ({"Config": {"auth": [{"username": "u", "password": "x"}]}}, True),
        ({"Config": {"args": ["-c", "redis-server --password x"]}}, True),
        ({"Env": {"DATABASE_URL": "postgres://app:x@db/app"}}, True),
        (template("port: 80\napiToken: 'x'"), True),
        (template("-----BEGIN EC PRIVATE KEY-----"), True),
        ({"Env": {"PASSWORD_FILE": "/secrets/pw", "MONKEY": "x", "TOKEN": "${NOMAD_META_token}", "SECRET": ""}}, False),
        ({"Config": {"image": "registry:5000/web@sha256:3f2a", "auth_soft_fail": True}}, False),
        (template('{{ with secret "db" }}\nPASSWORD="{{ .pw }}"\nURL=postgres://app:{{ .pw }}@db\n{{ end }}'), False),
    ],
)
def test_a_credential_that_is_written_in_the_job(task, found):
    assert credentials.in_job(job(**task)) is found


@pytest.mark.parametrize(
    ("name", "value", "source", "found"),
    [
        ("stripe", "sk_live_4242", "file", True),
        ("stripe", "sk_live_4242", "environment", True),
        ("db_password", "x", "plan", True),
        ("greeting", "good morning", "plan", False),
        ("stage", "prod", "file", False),
        ("web_image", "registry/web:1.4", "environment", False),
    ],
)
def test_a_credential_that_comes_through_a_variable(tmp_path, monkeypatch, name, value, source, found):
    (tmp_path / "vars.json").write_text(json.dumps({name: value} if source == "file" else {}))
    if source == "environment":
        monkeypatch.setenv(f"NOMAD_VAR_{name}", value)
    variables = {name: value} if source == "plan" else {}
    (tmp_path / "job.hcl").write_text(f'variable "{name}" {{}}\njob "web" {{}}')
    settings = NomadSettings(job="job.hcl", var_files=["vars.json"], variables=variables)
    assert read_jobspec(settings, StepSources(tmp_path / "plan.yaml", {})).has_credentials is found


ONCE = SimpleNamespace(read=lambda call: call(), write=lambda call: call())


class Variable:
    capacity, stored = 3000, None

    def read(self, slot):
        return self.stored

    def write(self, slot, text, replaces):
        self.stored = Stored(text, "1")
        return self.stored


def test_large_jobs_push_out_older_copies_and_one_that_never_fits_pushes_out_none():
    variable = Variable()

    def save(name, size, is_secret=lambda job: False):
        Archive(variable, ONCE).save(job(name, **template(random.Random(name).randbytes(size).hex())), is_secret)
        assert len(variable.stored.text) <= variable.capacity
        return [copy["ID"] for copy in unpack(variable.stored.text)]

    assert [save("a", 10), save("b", 1100), save("huge", 9000)] == [["a"], ["b", "a"], ["b", "a"]]
    assert save("c", 1100) == ["c"]
    assert save("d", 10, is_secret=lambda job: job["ID"] == "c") == ["d"]
