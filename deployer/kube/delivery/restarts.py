"""Making a change of config a change of the pods that read it. Nothing here does I/O."""

from deployer.contracts.values import digest
from deployer.kube.delivery.bundles import Bundle
from deployer.kube.objects.model import Object, replaced, template_path
from deployer.kube.objects.references import config_of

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
