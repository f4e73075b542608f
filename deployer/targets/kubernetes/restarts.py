"""Making a change of config a change of the pods that read it. Nothing here does I/O."""

from deployer.targets.kubernetes.bundles import Bundle
from deployer.targets.kubernetes.objects import Object, replaced, template_path
from deployer.targets.kubernetes.references import config_of
from deployer.targets.values import digest

_CONFIG = "deployer/config"
_RUNS_AFRESH = ("Job", "CronJob", "Pod")


def with_config_digests(bundle: Bundle) -> Bundle:
    def stamped(manifest: Object) -> Object:
        used = sorted(ref for ref in config_of(manifest) if ref in bundle)
        if not used or manifest["kind"] in _RUNS_AFRESH:
            return manifest
        content = digest([(ref, bundle[ref].get("data"), bundle[ref].get("binaryData")) for ref in used])
        return replaced(manifest, (*template_path(manifest["kind"]), "metadata", "annotations", _CONFIG), content)

    return {ref: stamped(manifest) for ref, manifest in bundle.items()}
