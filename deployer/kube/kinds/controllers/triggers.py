"""Image-change triggers, which write a DeploymentConfig's images themselves. Nothing here does I/O."""

import copy
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from deployer.kube.objects.model import (
    Object,
    Ref,
    annotation,
    containers_of,
    dig,
    entries,
    pod_template,
    replaced,
)

PINNED = "deployer/images"  # on a manifest kept for a rollback: the images that its triggers had supplied
_BLANK = " "  # OpenShift holds a rollout back until a trigger has filled it in
# By name, those that could be read; one that does not exist is empty.
Streams = Mapping[Ref, Object]


@dataclass(frozen=True)
class Trigger:
    stream: Ref
    tag: str
    containers: tuple[str, ...]
    automatic: bool = field(compare=False)
    last: str = field(compare=False)
    params: Object = field(compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.stream.name}:{self.tag}"

    def newest(self, streams: Streams) -> Object:
        """What the tag points at; empty if nothing, or if that cannot be seen."""
        tags = entries(streams.get(self.stream), "status", "tags")
        return next((item for tag in tags if tag.get("tag") == self.tag for item in entries(tag, "items")), {})

    def gives(self, image: str, streams: Streams) -> bool:
        """By digest too, since a stream may serve an image from its own registry."""
        newest = self.newest(streams)
        return image == newest.get("dockerImageReference") or image.endswith(f"@{newest.get('image')}")

    def is_behind(self, streams: Streams) -> bool:
        return not self.last or (bool(self.newest(streams)) and not self.gives(self.last, streams))

    def is_empty(self, streams: Streams) -> bool:
        return self.stream in streams and not self.newest(streams)


def of(config: Object | None) -> list[Trigger]:
    found = []
    for params in (entry.get("imageChangeParams") for entry in entries(config, "spec", "triggers")):
        if isinstance(params, dict):
            name, _, tag = str(dig(params, "from", "name")).partition(":")
            namespace = dig(params, "from", "namespace") or dig(config, "metadata", "namespace", default="")
            stream = Ref("image.openshift.io", "ImageStream", str(namespace), name)
            names = tuple(map(str, listed)) if isinstance(listed := params.get("containerNames"), list) else ()
            last = str(params.get("lastTriggeredImage") or "")
            found.append(Trigger(stream, tag or "latest", names, bool(params.get("automatic")), last, params))
    return found


def rolls_on_change(config: Object) -> bool:
    listed = dig(config, "spec", "triggers")
    return listed is None or any(entry.get("type") == "ConfigChange" for entry in entries(config, "spec", "triggers"))


def _containers(config: Object | None) -> dict[str, Object]:
    return {str(c.get("name")): c for c in containers_of(dig(pod_template(config), "spec", default={}))}


def images(config: Object | None) -> dict[str, str]:
    return {name: str(container.get("image") or "").strip() for name, container in _containers(config).items()}


def is_placeholder(image: str, trigger: Trigger) -> bool:
    """It only stands for the trigger's image: blank, the stream's own name, or what an export left there."""
    return image in ("", trigger.last) or image.rpartition("/")[2] in (trigger.stream.name, str(trigger))


def governed(manifest: Object) -> dict[str, Trigger]:
    """The containers whose image is the trigger's. One that is not automatic yields to an image in the manifest."""
    given = images(manifest)
    return {
        name: trigger
        for trigger in of(manifest)
        for name in trigger.containers
        if name in given and (trigger.automatic or is_placeholder(given[name], trigger))
    }


def pins(manifest: Object) -> dict[str, str]:
    with suppress(ValueError, TypeError):
        return dict(json.loads(annotation(manifest, PINNED) or ""))
    return {}


def pinned(manifest: Object, running: Object) -> Object:
    held = {name: image for name, image in images(running).items() if name in governed(manifest)}
    return replaced(manifest, ("metadata", "annotations", PINNED), json.dumps(held) if held else None)


def body(manifest: Object, live: Object | None, streams: Streams) -> Object:
    """What to send, so that a placeholder starts no rollout and a new template never runs with an outdated image."""
    result = copy.deepcopy(replaced(manifest, ("status",), None))
    containers, supplied, held = _containers(result), governed(manifest), pins(manifest)
    twins = {trigger: trigger for trigger in of(live)}
    for trigger in of(result):
        twin = twins.get(trigger)
        known = twin.last if twin and not twin.is_behind(streams) else ""
        last = known
        for name in (name for name in trigger.containers if name in containers):
            if name in held:
                last = containers[name]["image"] = held[name]
                if trigger.automatic and last != known and not trigger.gives(last, streams):
                    trigger.params["automatic"] = False  # or it would bring the failed image back
            elif name in supplied:
                containers[name]["image"] = known or _BLANK
            else:
                last = containers[name]["image"]  # the first rollout waits for every trigger to have one
        trigger.params.pop("lastTriggeredImage", None)
        if last:
            trigger.params["lastTriggeredImage"] = last
    return result


def without_their_fields(manifest: Object) -> Object:
    result = copy.deepcopy(replaced(manifest, ("spec", "triggers"), None))
    for name in governed(manifest):
        _containers(result)[name].pop("image", None)
    return result


def are_intact(manifest: Object, live: Object) -> bool:
    if dig(manifest, "spec", "triggers") is None:
        return True
    wanted, found = of(manifest), of(live)
    switched = [t.automatic for t in wanted] != [t.automatic for t in found] and not pins(manifest)
    return wanted == found and not switched and rolls_on_change(manifest) == rolls_on_change(live)
