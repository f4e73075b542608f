"""Finding a chart's installed release, so that `deployer init` writes a plan that takes it over."""

from collections import defaultdict
from functools import partial
from pathlib import Path

from deployer import parallel
from deployer.contracts.values import Adopted
from deployer.errors import Invalid, Problem
from deployer.kube.client.api import ApiError
from deployer.kube.client.cluster import SECRETS, Cluster
from deployer.kube.objects.model import Object, dig, labels_of, name_of
from deployer.targets.helm import chart_files, large_integers, secret_values
from deployer.targets.helm.charts import Chart
from deployer.targets.helm.parts import parts_of
from deployer.targets.helm.revisions import Revision, decode
from deployer.targets.helm.settings import HelmSettings

_MAY_BECOME_A_FLOAT = "is a large integer, which the chart may print as a float from now on: read `deployer diff` first"


def adopt(chart: Path, cluster: Cluster, asked: HelmSettings) -> Adopted | None:
    about = chart_files.mapping_in(next(text for file, text in chart_files.files_of(chart) if file == "Chart.yaml"))
    found = [
        r
        for r in _releases(cluster, asked.release, asked.namespace)
        if dig(r.payload, "chart", "metadata", "name") == about.get("name")
    ]
    places = [f"{r.payload['name']} in the namespace {r.secret['metadata']['namespace']}" for r in found]
    if len(found) > 1:
        hint = "Choose one with --name and --namespace"
        raise Invalid(Problem(f"the chart is installed more than once: {'; '.join(places)}", hint=hint))
    if not found:
        return None
    revision, release = found[0], found[0].payload["name"]
    settings = {"release": release, "namespace": revision.secret["metadata"]["namespace"]}
    texts = [revision.manifest, *(str(hook.fields.get("manifest")) for hook in revision.hooks)]
    objects = [part.manifest for text in texts for part in parts_of(text, cluster.context.hide)]

    def render(values: Object) -> list[Object]:
        planned = asked.model_copy(update={**settings, "chart": str(chart.resolve()), "values": [values]})
        (tried := Chart(planned, cluster.context, release)).render()
        if not tried.parts:
            raise Invalid("the chart does not render without a cluster")
        return [part.manifest for part in tried.parts]

    values, doubtful = large_integers.respell(revision.payload.get("config") or {}, objects, render)
    notes = [f"{'.'.join(map(str, path))} {_MAY_BECOME_A_FLOAT}" for path in doubtful]
    plain, templated, secrets = secret_values.split(values, objects)
    files = {f"{release}.values.yaml": plain} if plain else {}
    if layers := [*files, *filter(None, [templated])]:
        settings["values"] = layers
    return Adopted(f"the release {places[0]}", settings, files, secrets, notes)


def _releases(cluster: Cluster, name: str | None, namespace: str | None) -> list[Revision]:
    """Of each release that is installed, its deployed revision, or else its newest."""
    labels = f"owner=helm,name={name}" if name else "owner=helm"
    try:
        listed = list(cluster.items(SECRETS, namespace or "", labels, metadata_only=True))
    except ApiError as error:
        if error.code != 403 or namespace:
            raise
        listed = list(cluster.items(SECRETS, cluster.namespace, labels, metadata_only=True))
    histories: dict[tuple[str, str], list[Object]] = defaultdict(list)
    for secret in sorted(filter(_has_number, listed), key=lambda secret: int(labels_of(secret)["version"])):
        histories[secret["metadata"]["namespace"], labels_of(secret).get("name", "")].append(secret)
    chosen = [
        next((secret for secret in reversed(history) if labels_of(secret).get("status") == "deployed"), history[-1])
        for _, history in sorted(histories.items())
        if labels_of(history[-1]).get("status") != "uninstalled"
    ]
    whole = parallel.each(lambda secret: cluster.get(SECRETS, secret["metadata"]["namespace"], name_of(secret)), chosen)
    return [Revision(secret, partial(decode, secret)) for secret in whole if secret]


def _has_number(secret: Object) -> bool:
    return labels_of(secret).get("version", "").isdecimal()
