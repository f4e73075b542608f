"""The keys of a `kubernetes` step."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from deployer.fields import Text, Texts
from deployer.kube.settings import ClusterSettings, Rolling
from deployer.targets.kubernetes.kustomize import Images

_FOR_ROLLBACK = {"health", "restart_on_config_change", "rolling"}


class KubernetesSettings(ClusterSettings):
    """Applies manifests to a Kubernetes or OpenShift cluster."""

    manifests: Texts = []
    """Files, directories and globs, of YAML or JSON. Names that end in .j2 are templates."""
    kustomize: Text | None = None
    """A directory with a kustomization, built by `kustomize` or else by `kubectl`."""
    images: Images = []
    """Images to set in what `kustomize` builds: `{ NAME: TAG }`, `{ NAME: IMAGE:TAG }`, or a kustomization's list."""
    replaces: Annotated[dict[Text, Text], Field(min_length=1)] | None = None
    """Labels of the ReplicationControllers, of any name or maker, that those in the manifests take over from."""
    rolling: Rolling = Rolling()
    """The pace at which a ReplicationController's pods are replaced."""

    def for_rollback(self) -> dict[str, Any]:
        """What a rollback with no plan needs of them, where it is not the default."""
        return self.model_dump(mode="json", include=_FOR_ROLLBACK, exclude_defaults=True)

    def recalling(self, stored: Mapping[str, Any]) -> Self:
        recalled = NamedSettings.model_validate({**stored, "name": ""})
        return self.model_copy(update={key: getattr(recalled, key) for key in stored})

    @model_validator(mode="after")
    def _has_input(self) -> Self:
        if not self.manifests and self.kustomize is None:
            raise ValueError("give `manifests` or `kustomize`")
        if self.images and self.kustomize is None:
            raise ValueError("`images` is for `kustomize`. In `manifests`, use a template: a file that ends in .j2")
        return self


class NamedSettings(KubernetesSettings):
    """A step's record or one object, named on the command line."""

    name: str

    @model_validator(mode="after")
    def _has_input(self) -> Self:
        return self
