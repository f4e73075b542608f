"""Ops files, variables and the reading of YAML."""

import pytest
import yaml

from deployer.errors import Invalid
from deployer.targets.bosh import cli_yaml
from deployer.targets.bosh.manifest import Manifest, build, read_variables
from deployer.targets.bosh.ops_files import apply_ops
from deployer.targets.bosh.settings import BoshSettings
from deployer.targets.bosh.target import BoshTarget
from deployer.targets.bosh.variables import interpolate, unresolved

BASE = "{a: 1, m: {k: v}, l: [x, y], g: [{name: web, n: 1}, {name: db}, {name: twin}, {name: twin}]}"


def patched(op):
    return apply_ops(yaml.safe_load(BASE), cli_yaml.read(f"- {op}", "ops.yml"))


@pytest.mark.parametrize(
    ("path", "key", "expected"),
    [
        ("/a", "a", 9),
        ("/new?", "new", 9),
        ("/new?/deep/er", "new", {"deep": {"er": 9}}),
        ("/new?/-", "new", [9]),
        ("/new?/name=z/v", "new", [{"name": "z", "v": 9}]),
        ("/m/a~1b~0c~7d?", "m", {"k": "v", "a/b~c:d": 9}),
        ("/l/0", "l", [9, "y"]),
        ("/l/-1", "l", ["x", 9]),
        ("/l/-", "l", ["x", "y", 9]),
        ("/l/0:next", "l", ["x", 9]),
        ("/l/1:prev", "l", [9, "y"]),
        ("/l/0:before", "l", [9, "x", "y"]),
        ("/l/0:after", "l", ["x", 9, "y"]),
        ("/l/-1:after", "l", ["x", "y", 9]),
        ("/l/name=z?", "l", ["x", "y", 9]),
        ("/g/name=db:before", "g", [{"name": "web", "n": 1}, 9, {"name": "db"}, {"name": "twin"}, {"name": "twin"}]),
        ("/g/name=web/n", "g", [{"name": "web", "n": 9}, {"name": "db"}, {"name": "twin"}, {"name": "twin"}]),
    ],
)
def test_replace(path, key, expected):
    assert patched(f'{{type: replace, path: "{path}", value: 9}}') == {**yaml.safe_load(BASE), key: expected}


def test_remove_and_test():
    assert patched("{type: remove, path: /m/k}")["m"] == {}
    assert patched("{type: remove, path: /l/0}")["l"] == ["y"]
    assert len(patched("{type: remove, path: /g/name=db}")["g"]) == 3
    for op in (
        'type: remove, path: "/no?/such"',
        'type: remove, path: "/g/name=no?"',
        "type: test, path: /a, value: 1",
        "type: test, path: /no, absent: true",
    ):
        assert patched(f"{{{op}}}") == yaml.safe_load(BASE)


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("type: replace, path: /no, value: 1", "there is no key `no`"),
        ('type: replace, path: "/no/such?", value: 1', "there is no key `no`"),
        ("type: replace, path: /g/name=no/x, value: 1", "no item with `name=no`"),
        ("type: replace, path: /g/name=twin/x, value: 1", "2 items have"),
        ("type: replace, path: /l/2, value: 1", "no item at `2`"),
        ('type: replace, path: "/g?/name=web:prev:prev:prev:prev:prev", value: 1', "no item at"),
        ("type: replace, path: /a/b, value: 1", "needs a mapping"),
        ("type: replace, path: /m/0, value: 1", "needs a list"),
        ("type: replace, path: /l/-/x, value: 1", "can only end a path"),
        ("type: replace, path: /l/0:sideways, value: 1", "only an index or a match"),
        ("type: replace, path: a, value: 1", "starts with `/`"),
        ("type: replace, path: /a", "with a `value`"),
        ("type: add, path: /a, value: 1", "expected `type: replace`"),
        ("type: remove, path: /no, error: Apply base.yml first", "Apply base.yml first"),
        ("type: test, path: /a, value: 2", "something else"),
        ("type: remove", "needs a `type` and a `path`"),
    ],
)
def test_a_bad_operation_is_placed_and_explained(op, message):
    with pytest.raises(Invalid) as error:
        patched(f"{{{op}}}")
    assert error.value.cause.startswith("ops.yml:1: ") and message in error.value.cause


def test_variables():
    values = {"n": 3, "on": True, "tls": {"ca": "PEM"}, "a-b/c": "x", "text": "a: [b\n((n))"}
    node = {"((a-b/c))": ["((n))", "((on))", "((tls))", "((tls.ca))", "v((n))-((!n))", "((text))", "((no.key))/((n))"]}
    filled = interpolate(node, values)
    assert filled == {"x": [3, True, {"ca": "PEM"}, "PEM", "v3-3", "a: [b\n((n))", "((no.key))/3"]}
    assert "no.key" in unresolved(filled)
    for wrong in ("is ((on))", "is ((tls))", "((tls.key))"):
        with pytest.raises(Invalid):
            interpolate(wrong, values)


def test_scalars_are_read_as_the_cli_reads_them_and_text_stays_text():
    read = cli_yaml.read("[yes, n, 0755, 0x1f, 1_000, 1e3, 1.5, 22:22, 2020-01-01, '1', !!str 2, 1.2.3, ~]", "f").value
    assert read == [True, False, 493, 31, 1000, 1000.0, 1.5, "22:22", "2020-01-01", "1", "2", "1.2.3", None]
    texts = ["1,000", ":symbol", "y", "NO", "1e3", "", "a\nb\n", "é\u2028", "<<"]
    assert cli_yaml.read_stored(cli_yaml.write({"v": [*read, *texts]})) == {"v": [*read, *texts]}
    assert all(line.startswith('- "') for line in cli_yaml.write(texts).splitlines())


def test_what_the_director_stores_is_read_as_ruby_wrote_it():
    text = "---\na: &1\n  'on': yes\n  5: 0755\n  :b: 1.10\nc: *1\nd: 2020-01-01\nd: ! '*'\ne: !!int '3'\nf: 1_0\ng:\n"
    shared = {"on": True, "5": 493, ":b": 1.1}
    assert cli_yaml.read_stored(text) == {"a": shared, "c": shared, "d": "*", "e": 3, "f": 10, "g": None}


class Files(dict):
    def read(self, name):
        return self[name]

    def path(self, name):
        return name


def built(files, **settings):
    settings, files = BoshSettings(manifest="m", **settings), Files(files)
    return build(settings, files, read_variables(settings, files))


def test_ops_come_before_variables_and_later_values_win():
    files = {
        "m": "name: shop\nreleases: [{name: a, version: 1.10}, {name: b, version: ((v))}]\n---\n",
        "o": "- {type: replace, path: '/tags?', value: [((x)), ((w)), ((z)), ((later))]}",
        "blank": "# nothing\n",
        "1": "{x: 1, w: 1, z: 1, v: 2.20}",
        "2": "{w: 2, z: 2}",
    }
    manifest = built(files, ops_files=["blank", "o"], vars_files=["1", "blank", "2"], variables={"z": 3})
    assert manifest.content["tags"] == [1, 2, 3, "((later))"]
    assert manifest.version().data["release"] == ["a/1.10", "b/2.20"]
    assert Manifest(cli_yaml.read_stored(manifest.text)).id == manifest.id


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("[a]", "with a `name`"),
        ("name: ((env))", "needs a value"),
        ("name: a\n---\nname: b", "second YAML document"),
        ("name: a\nreleases: x", "m:2: `releases` must be a list"),
        ("name: a\nreleases: [{name: r}]", "has no `version`"),
        ("name: a\nreleases: [{name: r, version: create}]", "create-release"),
        ("name: a\nstemcells: [{version: 1}]", "has no `os`"),
    ],
)
def test_a_bad_manifest(text, message):
    with pytest.raises(Invalid, match=message):
        built({"m": text})


def test_init_recognises_only_a_manifest(tmp_path):
    (manifest := tmp_path / "a.yml").write_text("name: a\ninstance_groups: []")
    (other := tmp_path / "b.yml").write_text("kind: Pod\n---\nkind: Pod")
    assert [BoshTarget.recognise(path) for path in (manifest, other, tmp_path)] == [{"manifest": manifest}, None, None]
