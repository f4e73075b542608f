"""Having Helm run `post_renderer.py`. Helm 3 takes a program for that, and Helm 4 only a plugin."""

import json
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from deployer.targets.helm import post_renderer
from deployer.targets.helm.binary import Command, Helm

_PLUGIN = "deployer"


@dataclass
class PostRendering:
    helm: Helm
    command: Sequence[str]  # the plan's own, if it has one
    folder: Path  # in which that runs
    _plugins: tempfile.TemporaryDirectory[str] | None = field(default=None, init=False)

    def added_to(self, command: Command, annotations: post_renderer.Annotations, namespace: str = "") -> Command:
        if not (self.command or annotations):
            return command
        task = {"command": self.command, "folder": str(self.folder), "annotations": annotations, "namespace": namespace}
        env = {**command.env, post_renderer.TASK: json.dumps(task)}
        if self.helm.major > 3:
            env["HELM_PLUGINS"] = self._plugin_folder
        program = _PLUGIN if self.helm.major > 3 else sys.executable
        flags = [f"--post-renderer={program}", *(f"--post-renderer-args={a}" for a in ("-P", post_renderer.__file__))]
        return Command([*command.arguments, *flags], command.stdin, env)

    @cached_property
    def _plugin_folder(self) -> str:
        self._plugins = tempfile.TemporaryDirectory(prefix="deployer-plugins-")
        about = {"apiVersion": "v1", "type": "postrenderer/v1", "name": _PLUGIN, "version": "1.0.0"}
        runtime = {"runtime": "subprocess", "runtimeConfig": {"platformCommand": [{"command": sys.executable}]}}
        (folder := Path(self._plugins.name, _PLUGIN)).mkdir()
        (folder / "plugin.yaml").write_text(json.dumps(about | runtime))
        return self._plugins.name
