import json
from dataclasses import replace

import pytest

from deployer.errors import Invalid
from deployer.plan.sources import StepSources
from deployer.targets.cloudify.blueprint import files_with_secrets, read_blueprint
from deployer.targets.cloudify.connection import resolve
from deployer.targets.cloudify.inputs import read_inputs
from deployer.targets.cloudify.settings import CloudifySettings
from deployer.targets.cloudify.target import CloudifyTarget

PROFILE = {"manager_ip": "127.0.0.1", "rest_port": "443", "rest_protocol": "https", "manager_token": "from-profile"}


def connect(folder, env=(), **settings):
    (folder / ".cloudify/profiles/main").mkdir(parents=True, exist_ok=True)
    (folder / ".cloudify/profiles/main/context.json").write_text(json.dumps(PROFILE))
    (folder / ".cloudify/active.profile").write_text("main\n")
    environment = {"CFY_WORKDIR": str(folder), **dict(env)}
    return resolve(CloudifySettings(blueprint="b", **settings), StepSources(folder / "plan.yaml", {}), environment)


def test_the_profile_is_read_as_the_cli_reads_it(tmp_path):
    found = connect(tmp_path)
    assert (found.url, found.tenant, found.verify) == ("https://127.0.0.1", "default_tenant", True)
    assert connect(tmp_path, {"CLOUDIFY_SSL_TRUST_ALL": "true"}) == replace(found, verify=False)
    assert connect(tmp_path, {"CLOUDIFY_SSL_TRUST_ALL": "False"}) == found


def test_the_profile_of_an_older_cli(tmp_path):
    profile = tmp_path / ".cloudify/profiles/old"
    profile.mkdir(parents=True)
    lines = "!CloudifyProfileContext\nmanager_ip: 127.0.0.2\nmanager_token: !!python/unicode 'old'\nrest_port: 80\n"
    (profile / "context").write_text(lines + "rest_certificate: null\n")
    found = connect(tmp_path, profile="old")
    assert (found.url, found.token, found.verify) == ("http://127.0.0.2", "old", True)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ({"CLOUDIFY_TOKEN": "another"}, {}, "disagree"),
        ({}, {"manager": "https://127.0.0.2"}, "no credentials"),
        ({}, {"manager": "https://me:word@127.0.0.1"}, "no credentials in it"),
        ({}, {"profile": "absent"}, "no Cloudify profile"),
        ({}, {"tenant": "a\nb"}, "cannot be sent in a header"),
    ],
)
def test_bad_connections_name_their_cause(tmp_path, env, settings, message):
    with pytest.raises(Invalid, match=message):
        connect(tmp_path, env, **settings)


def test_the_archive_has_the_folder_without_private_files(tmp_path):
    files = {"plan.yaml": "", "start.sh": "true", ".cfyignore": "*.log\n", "a.log": "", "word.txt": "hunter22\n"}
    for name, text in {**files, "blueprint.yaml": "tosca_definitions_version: cloudify_dsl_1_3\n"}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "report").mkdir()
    for name in ("events.jsonl", "logs.txt", "report.html"):
        (tmp_path / "report" / name).touch()
    (tmp_path / "loop").symlink_to(tmp_path)

    def read():
        sources = StepSources(tmp_path / "plan.yaml", {})
        return read_blueprint(CloudifySettings(blueprint="."), sources, lambda text: text.replace("hunter22", "***"))

    first = read()
    assert sorted(first.files) == ["blueprint.yaml", "start.sh"]
    assert first.archive() == read().archive()
    (tmp_path / "start.sh").write_text("login hunter22")
    assert files_with_secrets(read(), lambda text: text.replace("hunter22", "***")) == ["start.sh"]
    assert read().id_for("1st") != first.id_for("1st")
    assert first.id_for("1st")[0].isalpha()
    assert CloudifyTarget.recognise(tmp_path) == {"blueprint": tmp_path / "blueprint.yaml"}
    assert CloudifyTarget.recognise(tmp_path / "plan.yaml") is None


def test_no_means_false_as_it_does_to_the_cli_unless_the_input_is_text(tmp_path):
    (tmp_path / "inputs.yaml").write_text("debug: no\nmore: {tls: Off}\nquoted: 'no'\ncountry: no\ntag: 1.10\n")
    settings = CloudifySettings(blueprint="b", inputs_files=["inputs.yaml"], inputs={"typed": "yes", "plain": "off"})
    declared = {"country": {"type": "string"}, "typed": {"type": "boolean"}, "plain": {"default": True}}
    expected = {"debug": False, "more": {"tls": False}, "quoted": "no", "country": "no", "tag": "1.10"}
    found = read_inputs(settings, StepSources(tmp_path / "plan.yaml", {}), declared)
    assert found == {**expected, "typed": True, "plain": False}
