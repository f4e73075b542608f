"""Having Helm run `post_renderer.py`. Helm 3 takes a program for that, and Helm 4 only a plugin."""

import json
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from deployer import process
from deployer.caching import cached_property
from deployer.clock import Clock
from deployer.targets.helm import post_renderer
from deployer.targets.helm.binary import Command, Helm

_PLUGIN = "deployer"
_ARGUMENTS = ("-P", post_renderer.__file__)
_SECONDS = 300.0


@dataclass
class PostRendering:
    helm: Helm
    command: Sequence[str]  # the plan's own, if it has one
    folder: Path  # in which that runs
    _plugins: tempfile.TemporaryDirectory[str] | None = field(default=None, init=False)

    def added_to(self, command: Command, annotations: post_renderer.Annotations, namespace: str = "") -> Command:
        if not (self.command or annotations):
            return command
        env = {**command.env, **self._task(annotations, namespace)}
        if self.helm.major > 3:
            env["HELM_PLUGINS"] = self._plugin_folder
        program = _PLUGIN if self.helm.major > 3 else sys.executable
        flags = [f"--post-renderer={program}", *(f"--post-renderer-args={a}" for a in _ARGUMENTS)]
        return Command([*command.arguments, *flags], command.stdin, env)

    def complaint(self, manifest: str, clock: Clock) -> str:
        """Helm 4 drops what a post-renderer says when it fails, so it is run once more, alone."""
        argv = [sys.executable, *_ARGUMENTS]
        done = process.capture(argv, clock, timeout=_SECONDS, env=self._task({}, ""), stdin=manifest)
        return process.tail(done.stderr, 20) if done.code else ""

    def _task(self, annotations: post_renderer.Annotations, namespace: str) -> dict[str, str]:
        task = {"command": self.command, "folder": str(self.folder), "annotations": annotations, "namespace": namespace}
        return {post_renderer.TASK: json.dumps(task)}

    @cached_property
    def _plugin_folder(self) -> str:
        self._plugins = tempfile.TemporaryDirectory(prefix="deployer-plugins-")
        about = {"apiVersion": "v1", "type": "postrenderer/v1", "name": _PLUGIN, "version": "1.0.0"}
        runtime = {"runtime": "subprocess", "runtimeConfig": {"platformCommand": [{"command": sys.executable}]}}
        (folder := Path(self._plugins.name, _PLUGIN)).mkdir()
        (folder / "plugin.yaml").write_text(json.dumps(about | runtime))
        return self._plugins.name
