"""What a CustomResourceDefinition says about the status of its objects."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from deployer.kube.health.custom import words
from deployer.kube.objects.model import Object, dig, entries
from deployer.kube.objects.traits import is_stateless

_ABOUT_HEALTH = words.vocabulary(
    "ready status phase state health healthy available synced reconciled accepted programmed succeeded valid"
)
# Kinds that only configure others. Many declare a status that is written late, or never.
_SETTINGS = words.vocabulary(
    "binding class config configuration defaults definition delegation location log profile settings template trace"
)
_STEP = re.compile(r"""\[\?\(@\.(\w+) *== *["']([^"']*)["']\)\]|\[(-?\d+|\*)[^\]]*\]|\.((?:\\\.|[^.\[])+)""")


@dataclass(frozen=True)
class Column:
    """A field of the status that `kubectl get` prints under a heading such as READY or PHASE."""

    name: str
    path: str

    @property
    def condition(self) -> str | None:
        """The type of the condition that it shows a part of."""
        return next((step[2] for step in _STEP.finditer(self.path) if step[1] == "type"), None)

    def value(self, item: Object) -> object:
        """The first match of its JSONPath, in the few forms that definitions use."""
        found: list[object] = [item]
        for field, wanted, index, key in _STEP.findall(self.path):
            lists = [value for value in found if isinstance(value, list) and value]
            if key:
                found = [dig(value, key.replace("\\", "")) for value in found]
            elif field or index == "*":
                found = [entry for value in lists for entry in value if not field or dig(entry, field) == wanted]
            else:
                found = [value[int(index)] for value in lists if -len(value) <= int(index) < len(value)]
        return next((value for value in found if value not in (None, "")), None)


@dataclass(frozen=True)
class Definition:
    """The default is for a definition that cannot be read, which promises nothing."""

    promises_status: bool = False
    columns: Sequence[Column] = ()
    status_fields: Collection[str] = ()
    default_status: Object | None = None  # what the server fills in before any controller has written

    @classmethod
    def of(cls, definition: Object, api_version: str) -> "Definition":
        group, _, served = api_version.rpartition("/")
        version = next((v for v in entries(definition, "spec", "versions") if v.get("name") == served), {})
        root = dig(version, "schema", "openAPIV3Schema", default={})
        schema = dig(root, "properties", "status", default=root)
        fields = () if schema is root else tuple(schema.get("properties", ()))
        columns = [
            Column(column["name"], column["jsonPath"])
            for column in entries(version, "additionalPrinterColumns")
            if column["jsonPath"].startswith(".status.") and _is_about_health(column["name"])
        ]
        if fields:
            declared = any(field in ("conditions", "observedGeneration") or _is_about_health(field) for field in fields)
        else:
            has_subresource = dig(version, "subresources", "status") is not None
            declared = has_subresource and bool(schema.get("x-kubernetes-preserve-unknown-fields"))
        kind = definition["spec"]["names"]["kind"]
        passive = is_stateless(group, kind) or "".join(words.split(kind)[-1:]) in _SETTINGS
        promises = columns or (declared and not passive)
        return cls(bool(promises), columns, fields, schema.get("default"))


def _is_about_health(name: str) -> bool:
    return "".join(words.split(name)[-1:]) in _ABOUT_HEALTH or words.split(name)[:1] == ["ready"]
