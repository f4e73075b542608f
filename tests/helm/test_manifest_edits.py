"""Edits of the text that Helm renders and stores."""

import pytest

from deployer.targets.helm import chart_files, corrections
from deployer.targets.helm.parts import Part, parts_of
from deployer.targets.helm.post_renderer import annotated

ONE = "# Source: a.yaml\napiVersion: v1\nkind: ConfigMap\nmetadata: { name: one }\n"
AWKWARD = (
    'apiVersion: v1\nkind: ConfigMap\nmetadata: { name: two }\ndata:\n  a: "x\u2028y"\n  b: |\n    ---\r\n    \\1\n'
)
LIST = "apiVersion: v1\nkind: List\nitems:\n" + "".join(
    f"- {{ apiVersion: v1, kind: Secret, metadata: {{ name: {name} }} }}\n" for name in ("three", "four")
)
NAMELESS = "apiVersion: batch/v1\nkind: Job\nmetadata: { generateName: seed- }\n"
NEW = Part.of({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "five"}})


def read(text):
    return {part.manifest["metadata"]["name"]: part for part in parts_of(text, lambda secret: None)}


@pytest.mark.parametrize("kept", ["", "one", "two four", "one two three four"])
@pytest.mark.parametrize("start", ["---\n", "", "# deployer version old\n---\n"])
@pytest.mark.parametrize("end", ["", "\n"])
def test_a_correction_is_undone_to_the_byte_and_a_rollbacks_copy_keeps_it(kept, start, end):
    manifest = start + "---\n".join([ONE, NAMELESS, LIST, AWKWARD]).rstrip("\n") + end
    wanted = [*(read(manifest)[name] for name in kept.split()), NEW]

    text = corrections.corrected(manifest, 7, "abc", wanted)

    assert corrections.settled(text, 7) == manifest
    copy = corrections.settled(text, 9)
    assert set(read(text)) == set(read(copy)) == {*kept.split(), "five"} and NAMELESS in copy
    assert corrections.given_id(copy) == "abc" and "left out" not in copy


@pytest.mark.parametrize(
    "metadata",
    [
        "{ labels: *labels }",
        "{ annotations: }",
        "{ annotations: *labels }",
        "{ annotations: { a: x, a: y, stamp: old } }",
        "",
    ],
)
def test_an_annotation_changes_nothing_else(metadata):
    workload = f"""
# Source: web.yaml
apiVersion: apps/v1
kind: Deployment
metadata: {{ name: web, namespace: null, labels: &labels {{ app: web, on: "on" }} }}
spec:
  template:
    metadata: {metadata}
    spec: {{ values: [0644, 1e3, y, "y", 2024-01-02, "\\u00e9\\n", ~], containers: [{{ name: main }}] }}
"""
    text = f"---\n{ONE}---{workload}---{workload.replace('null', 'other')}"

    edited = annotated(text, {"Deployment/shop/web": {"stamp": "5"}}, "shop")

    (_, before, _), (_, after, _) = ([part.manifest for part in parts_of(t, print)] for t in (text, edited))
    assert edited.startswith(f"---\n{ONE}---\n# Source: web.yaml\n") and edited.endswith(text.rpartition("---")[2])
    old = before["spec"]["template"].get("metadata", {}).get("annotations") or {}
    assert after["spec"]["template"]["metadata"]["annotations"] == {**old, "stamp": "5"}
    assert after["metadata"] == before["metadata"]
    assert after["spec"]["template"]["spec"] == before["spec"]["template"]["spec"]


@pytest.mark.parametrize(
    ("name", "one", "other", "same"),
    [
        ("README.md", "a", "b", True),
        ("charts/db-1.tgz/values.yaml", "a: 1", "# why\n{ a: 1 }", True),
        ("values.yaml", "a: 1", "a: 2", False),
        ("templates/a.yaml", "a: 1", "# why\n{{- /* and\nhow */ -}}\n\na: 1", True),
        ("templates/a.yaml", "a: |\n  # one", "a: |\n  # two", False),
        ("files/README.md", "a", "b", False),
    ],
)
def test_what_of_a_file_can_change_the_release(name, one, other, same):
    assert (chart_files.essence(name, one.encode()) == chart_files.essence(name, other.encode())) is same


@pytest.mark.parametrize(
    ("template", "unsteady"),
    [
        ("tag: {{ .Values.tag | quote }}  # for now, see lookup", False),
        ("{{- /* now with randAlphaNum */}}", False),
        ("pw: {{ randAlphaNum 8 }}", True),
        ('checksum: {{ include "config" .\n | sha256sum }}', True),
        ("{{ if .Release.IsUpgrade }}", True),
    ],
)
def test_which_templates_may_render_otherwise(template, unsteady):
    assert chart_files.may_render_otherwise(template) is unsteady
