"""The keys of a `kubernetes` step."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from deployer.fields import Text, Texts
from deployer.kube.settings import Canary, ClusterSettings, Rolling
from deployer.targets.kubernetes.kustomize import Images


class KubernetesSettings(ClusterSettings):
    """Applies manifests to a Kubernetes or OpenShift cluster."""

    manifests: Texts = []
    """Files, directories and globs, of YAML or JSON. Names that end in .j2 are templates."""
    kustomize: Text | None = None
    """A directory with a kustomization, built by `kustomize` or else by `kubectl`."""
    images: Images = []
    """Images to set in what `kustomize` builds: `{ NAME: TAG }`, `{ NAME: IMAGE:TAG }`, or a kustomization's list."""
    canary: Canary | None = None
    """Try changed Deployments on a few extra pods first."""
    replaces: Annotated[dict[Text, Text], Field(min_length=1)] | None = None
    """Labels of the ReplicationControllers, of any name or maker, that those in the manifests take over from."""
    rolling: Rolling = Rolling()
    """The pace at which a ReplicationController's pods are replaced."""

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
