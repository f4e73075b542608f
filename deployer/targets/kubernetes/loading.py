"""From the files that a step names to its objects, with no server."""

import glob
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from deployer import sops
from deployer.contracts.context import Context
from deployer.documents import parse_yaml, read_text
from deployer.errors import Invalid, Problem
from deployer.kube.health.custom.rules import rule_for
from deployer.kube.objects.manifests import Manifests
from deployer.kube.objects.model import Object, Ref
from deployer.kube.objects.scalars import kubectl_scalar
from deployer.targets.kubernetes import kustomize
from deployer.targets.kubernetes.kustomize import KUSTOMIZATIONS, is_kustomization
from deployer.targets.kubernetes.settings import KubernetesSettings

SUFFIXES = (".yaml", ".yml", ".json")
_SOPS_RULES = ".sops.yaml"


def load(settings: KubernetesSettings, context: Context) -> Manifests:
    manifests, sources = Manifests(), context.sources
    problems: list[Problem] = []
    names = [name for entry in settings.manifests for name in _expand(entry, context, problems)]
    if settings.kustomize is not None:
        if not is_kustomization(sources.path(settings.kustomize)):
            problems.append(Problem(f"{settings.kustomize} is not a directory with a kustomization.yaml"))
        else:
            names.append(settings.kustomize)
    for name in dict.fromkeys(names):
        try:
            text = _read(name, settings, context)
            manifests.add(name, text, context.hide)
        except Invalid as error:
            problems += error.problems
    if problems:
        raise Invalid(*problems)
    if not manifests.objects:
        hint = "Deploying that would prune everything; if you mean to, use `deployer destroy`"
        raise Invalid(Problem("the manifests are empty: they hold no object", hint=hint))
    return manifests


def check_names(settings: KubernetesSettings, refs: Collection[Ref]) -> None:
    """A misspelt name would turn a safeguard off without a word."""
    deployments = {ref.name for ref in refs if ref.kind in ("Deployment", "StatefulSet")}
    tried = (settings.canary and settings.canary.deployments) or ()
    problems = [f"`canary` names {name}, which is no workload here" for name in tried if name not in deployments]
    unused = [rule for rule in settings.health if not any(rule_for(ref, [rule]) for ref in refs)]
    problems += [f"the `health` rule for {rule.kind} matches no object in the manifests" for rule in unused]
    if settings.replaces and not any(ref.type == ("", "ReplicationController") for ref in refs):
        problems.append("`replaces` is for ReplicationControllers, and the manifests have none")
    if problems:
        raise Invalid(*problems)


def recognise(path: Path) -> Object | None:
    """The step for a path that `deployer init` was given, if it has manifests."""
    if is_kustomization(path) or path.name in KUSTOMIZATIONS:
        return {"kustomize": path if path.is_dir() else path.parent}
    with suppress(OSError, Invalid):
        if (path / "Chart.yaml").exists():
            return None
        for file in manifest_files(path.iterdir() if path.is_dir() else [path]):
            text = read_text(file)
            if all(re.search(rf'(^|[{{,])\s*"?{key}"?\s*:', text, re.MULTILINE) for key in ("apiVersion", "kind")):
                return {"manifests": [path]}
    return None


def manifest_files(paths: Iterable[Path]) -> list[Path]:
    named = (path for path in paths if path.name.removesuffix(".j2").endswith(SUFFIXES) and path.name != _SOPS_RULES)
    return sorted(path for path in named if path.is_file())


def _expand(entry: str, context: Context, problems: list[Problem]) -> list[str]:
    path, base = context.sources.path(entry), context.sources.base
    try:
        if path.is_dir() and not is_kustomization(path):
            found = manifest_files(path.iterdir())
        elif not path.exists() and re.search(r"[*?[]", entry):
            matches = [base / name for name in glob.glob(entry, root_dir=base, recursive=True)]  # noqa: PTH207
            found = manifest_files(matches)
        else:
            return [entry]
    except (OSError, ValueError) as error:
        problems.append(Problem(f"{entry} cannot be read: {error}"))
        return []
    if not found:
        problems.append(Problem(f"{entry} is empty: it matches no .yaml, .yml or .json file"))
    return [str(file.relative_to(base) if file.is_relative_to(base) else file) for file in found]


def _read(name: str, settings: KubernetesSettings, context: Context) -> str:
    if not is_kustomization(context.sources.path(name)):
        return context.sources.read(name)
    text = kustomize.build(name, settings.images if name == settings.kustomize else (), context)
    if "ENC[" in text or "kind: Secret" in text:  # a generated Secret has it in base64
        hint = "Take the encrypted file out of the kustomization and name it under `manifests`, where it is decrypted"
        values = [document.value for document in parse_yaml(text, name, kubectl_scalar, with_lines=False)]
        sops.refuse_ciphertext(values, f"the output of kustomize for {name}", hint)
    return text
