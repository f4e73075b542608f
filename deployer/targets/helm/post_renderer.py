"""The program that Helm runs as its post-renderer: the plan's own command, then the restart annotations.

It is started as a script, so it imports nothing of deployer's.
"""

import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence

import yaml

TASK = "DEPLOYER_POST_RENDERER"  # the variable that holds its task, as JSON
_SEPARATOR = re.compile(r"^---(?=\s|$)", re.MULTILINE)
_COMMENTS = re.compile(r"(\s*#.*\n)*")
_TEXT, _MAPPING = "tag:yaml.org,2002:str", "tag:yaml.org,2002:map"
_ANNOTATIONS = ("spec", "template", "metadata", "annotations")
# For each `Kind/namespace/name`, the annotations to give its pods.
Annotations = Mapping[str, Mapping[str, str]]


def annotated(manifest: str, wanted: Annotations, namespace: str) -> str:
    """Other documents keep their text. In those that change, each value keeps its spelling, and so its type."""
    names = {key.rpartition("/")[2] for key in wanted}

    def edit(document: str) -> str:
        root = yaml.compose(document, yaml.CSafeLoader) if any(name in document for name in names) else None
        if root is None or (changed := _annotated(root, wanted, namespace)) is root:
            return document
        comments = _COMMENTS.match(document)
        return f"{(comments and comments[0]) or chr(10)}{yaml.serialize(changed, width=1 << 30, allow_unicode=True)}"

    return "---".join(map(edit, _SEPARATOR.split(manifest)))


def _annotated(node: yaml.Node, wanted: Annotations, namespace: str) -> yaml.Node:
    kind, items = _text(node, "kind"), _child(node, "items")
    if kind.endswith("List") and isinstance(items, yaml.SequenceNode):
        changed = [_annotated(item, wanted, namespace) for item in items.value]
        return node if changed == items.value else _with(node, ["items"], yaml.SequenceNode(items.tag, changed))
    metadata = _child(node, "metadata")
    key = f"{kind}/{_text(metadata, 'namespace') or namespace}/{_text(metadata, 'name')}"
    for name, value in wanted.get(key, {}).items():
        node = _with(node, [*_ANNOTATIONS, name], yaml.ScalarNode(_TEXT, value, style='"'))
    return node


def _child(node: yaml.Node | None, key: str) -> yaml.Node | None:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return next((value for name, value in reversed(pairs) if name.value == key), None)


def _text(node: yaml.Node | None, key: str) -> str:
    found = _child(node, key)
    return str(found.value) if found and not found.tag.endswith(":null") else ""


def _with(node: yaml.Node | None, path: Sequence[str], value: yaml.Node) -> yaml.Node:
    """A copy, since an alias may share the node with another place."""
    if not path:
        return value
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    inner = _with(_child(node, path[0]), path[1:], value)
    changed = [(name, inner if name.value == path[0] else old) for name, old in pairs]
    added = [] if _child(node, path[0]) else [(yaml.ScalarNode(_TEXT, path[0]), inner)]
    return yaml.MappingNode(_MAPPING, changed + added, flow_style=False)


def main() -> None:
    task, manifest = json.loads(os.environ.pop(TASK)), sys.stdin.buffer.read()
    if command := task["command"]:
        try:
            done = subprocess.run(command, input=manifest, stdout=subprocess.PIPE, cwd=task["folder"], check=False)
        except OSError as error:
            sys.exit(f"the post-renderer {command[0]} cannot be started: {error.strerror}")
        if done.returncode:
            sys.exit(f"the post-renderer {command[0]} exited {done.returncode}")
        if manifest.strip() and not done.stdout.strip():
            sys.exit(f"the post-renderer {command[0]} printed nothing")
        manifest = done.stdout
    sys.stdout.buffer.write(annotated(manifest.decode(), task["annotations"], task["namespace"]).encode())


if __name__ == "__main__":
    main()
