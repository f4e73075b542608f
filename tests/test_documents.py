import pytest

from deployer import documents
from deployer.documents import parse_yaml, read_mapping
from deployer.errors import Invalid

CLEAN = "name: café\nscript: |\n  one\n  two\nlist:\n  - 1.10\n"


@pytest.fixture
def read(tmp_path):
    def mapping(content):
        (tmp_path / "file.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_mapping(tmp_path / "file.yaml")

    return mapping


@pytest.mark.parametrize(
    "text",
    ["\ufeff" + CLEAN, CLEAN.replace("\n", "\r\n"), CLEAN + "---\n", f"---\n# nothing\n---\n{CLEAN}...\n", CLEAN[:-1]],
)
def test_files_as_other_tools_save_them(read, text):
    assert read(text).value == {"name": "café", "script": "one\ntwo\n", "list": ["1.10"]}


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_other_encodings_are_named_as_the_cause(read, encoding):
    for text in [CLEAN] + [CLEAN.replace("é", "e")] * (encoding != "cp1252"):
        with pytest.raises(Invalid, match="not UTF-8"):
            read(text.encode(encoding))


def test_scalars_aliases_and_lines(read):
    document = read("a: &a { n: 7, f: 0.5, t: true, z: ~, q: '7', s: !!str 7, on: no }\nb:\n  <<: *a\n  n: 8\n")
    assert document.value["b"] == {"n": 8, "f": 0.5, "t": True, "z": None, "q": "7", "s": "7", "on": "no"}
    assert document.problem(("b", "n", "absent"), "wrong").line == 4


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a: 1\nb: 1\na: 2\nb: 2", r"(?s):3: the key `a` appears twice.*:4: the key `b`"),
        ("a:\n\tb: 1", ":2: .*not tabs"),
        ("a: 1\nb: \x1b", ":2: .*control characters"),
        ("a: 1\n---\nb: 2", ":3: a second YAML document"),
        ("- a", "expected a mapping"),
        ("a: &a [*a]", "no finished anchor"),
        ("a: !!python/object/apply:os.getcwd []", "tags are not supported"),
        ("password: !secret", "Put quotes around"),
        ("a: " + "[" * 101 + "]" * 101, "nested deeper than the limit"),
        ("a: " + "[" * 100_000, "nest"),
        ("#" * (documents.MAX_PLAN_BYTES + 1), "larger than the limit of 4 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_refusals(read, text, words):
    with pytest.raises(Invalid, match=words):
        read(text)


def test_aliases_that_multiply(monkeypatch):
    monkeypatch.setattr(documents, "MAX_ALIASED_VALUES", 10_000)
    lines = ["a0: &a0 [x]", *(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]" for n in range(1, 60))]
    with pytest.raises(Invalid, match="aliases expand past the limit"):
        parse_yaml("\n".join(lines), "file")
