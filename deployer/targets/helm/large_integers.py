"""Writing an installed release's large integers so that its chart renders as before.

`--set n=1000000` gives a chart an integer. A values file gives it a float, which a template prints as 1e+06.
Helm does not record which it was, so only rendering tells.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

from deployer.documents import KeyPath, leaves, map_leaves
from deployer.errors import Invalid, Refused
from deployer.kube.objects.model import Object
from deployer.targets.helm.secret_values import as_go_float, contents_of

_WORD = re.compile(r'"?[\w.+-]+"?')  # with its quotes, since a number that became text is a change too


def respell(
    values: Object, installed: Sequence[Object], render: Callable[[Object], Sequence[Object]]
) -> tuple[Object, list[KeyPath]]:
    """The values, with those integers as text that render right only so; and the places of those that never do."""
    large = {path: value for path, value in leaves(values) if type(value) is int and as_go_float(value) != str(value)}
    if not large:
        return values, []
    known = _words(installed)
    try:
        new = _words(render(values)) - known
    except (Invalid, Refused):
        return values, list(large)
    for path in large:
        quoted = _quoted(values, path)
        with suppress(Invalid, Refused):  # the chart's schema may insist on a number
            if new and (left := _words(render(quoted)) - known).total() < new.total():
                values, new = quoted, left
    return values, [path for path, value in large.items() if any(as_go_float(value) in word for word in new)]


def _quoted(values: Object, place: KeyPath) -> Object:
    changed: Object = map_leaves(values, lambda path, value: str(value) if path == place else value)
    return changed


def _words(objects: Sequence[Object]) -> Counter[str]:
    decoded = [contents_of(item) for item in objects if item["kind"] == "Secret"]
    return Counter(_WORD.findall(json.dumps([objects, decoded])))
