"""Stamps for changed config, the order of waves and hooks, definitions, takeovers and kustomize images."""

import pytest
from pydantic import ValidationError

from deployer.errors import Invalid
from deployer.kube.delivery import restarts, waves
from deployer.kube.delivery.bundles import bundle_of
from deployer.kube.delivery.canary import copies, holding
from deployer.kube.kinds import definitions
from deployer.kube.kinds.base import Action, Change
from deployer.kube.objects import order, schemas, takeover
from deployer.kube.objects.manifests import Manifests
from deployer.kube.objects.model import Ref, replaced
from deployer.kube.objects.order import Phase
from deployer.targets.kubernetes import identity, stamping
from deployer.targets.kubernetes.settings import KubernetesSettings

VERSIONS = {"Deployment": "apps/v1", "StatefulSet": "apps/v1", "Job": "batch/v1", "Pond": "example.com/v1"}
ARGO, HELM, WAVE = "argocd.argoproj.io/hook", "helm.sh/hook", "deployer/wave"


def item(kind, name="web", annotations=None, **fields):
    metadata = {"name": name, "namespace": "shop", **({"annotations": annotations} if annotations else {})}
    return {"apiVersion": VERSIONS.get(kind, "v1"), "kind": kind, "metadata": metadata, **fields}


def reader(kind="Deployment", name="web", annotations=None, pod=None, spec=None, **container):
    container = container or {"envFrom": [{"configMapRef": {"name": "settings"}}]}
    template = {"spec": {"containers": [{"name": "main", **container}], **(pod or {})}}
    return item(kind, name, annotations, spec={"template": template, **(spec or {})})


def settings(**data):
    return item("ConfigMap", "settings", data=data)


def deploy(wanted, last=(), live=(), enabled=True, settled=True):
    live = [replaced(found, ("metadata", "uid"), "1") for found in live]
    bundles = (bundle_of(objects) for objects in (wanted, last, live))
    return list(stamping.for_deploy(*bundles, enabled=enabled, settled=settled)[0].values())


def volume(*keys):
    return {"volumes": [{"name": "v", "configMap": {"name": "settings", "items": [{"key": key} for key in keys]}}]}


@pytest.mark.parametrize(
    ("workload", "restarted"),
    [
        (reader(), True),
        (reader(env=[{"name": "A", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "a"}}}]), True),
        (reader(env=[{"name": "B", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "b"}}}]), False),
        (reader(image="web", pod=volume()), True),
        (reader(image="web", pod=volume("a")), True),
        (reader(image="web", pod=volume("b")), False),
        (reader(envFrom=[{"secretRef": {"name": "settings"}}]), False),
        (reader("Job"), False),
        (reader(spec={"paused": True}), False),
        (reader("Pond"), False),
        (replaced(reader("Pond"), ("spec", "template", "metadata"), {"labels": {"app": "web"}}), True),
    ],
)
def test_only_pods_that_read_what_changed_are_restarted(workload, restarted):
    before = [workload, settings(a="1", b="1")]
    assert (deploy([workload, settings(a="2", b="1")], before, before)[0] != workload) is restarted


@pytest.mark.parametrize("stamp", [None, "from an earlier deployer"])
def test_a_takeover_keeps_the_stamp_that_it_finds(stamp):
    found = restarts.with_stamp(reader(), stamp)
    assert deploy([reader(), settings(a="1")], live=[found, settings(a="1", theirs="2")])[0] == found


def test_a_run_that_was_killed_between_the_config_and_its_reader_still_restarts_it():
    wanted = [reader(), settings(a="2")]
    first = deploy(wanted, live=[reader(), settings(a="1")])
    assert restarts.stamp_of(first[0])
    for config in ("1", "2"):
        assert deploy(wanted, first, [reader(), settings(a=config)], settled=False) == first


def placed(*objects, new=()):
    resources = [m for m in objects if order.is_resource(m)]
    changes = [Change(m, None if m["metadata"]["name"] in new else m, Action.UPDATE) for m in resources]
    hooks = [
        (m, phase) for m in objects if m not in resources for phase in order.hook_of(m).phases(order.Event.UPGRADE)
    ]
    schedule = waves.schedule(changes, hooks).values()
    return [" ".join(m["metadata"]["name"] for m in (*(c.manifest for c in w.changes), *w.hooks)) for w in schedule]


def test_phases_come_before_waves_and_helms_hooks_take_turns():
    def helm(kind, name, weight):
        return item(kind, name, {HELM: "pre-install, pre-upgrade", "helm.sh/hook-weight": weight})

    assert placed(
        item("Job", "post", {ARGO: "PostSync", WAVE: "-9"}),
        item("Deployment", "late", {"argocd.argoproj.io/sync-wave": "10"}),
        item("Deployment", "early", {"argocd.argoproj.io/sync-wave": "10", WAVE: "2"}),
        item("Service", "plain", {"helm.sh/hook-weight": "5"}),
        item("Job", "skipped", {ARGO: "Skip", HELM: "pre-upgrade"}),
        *(helm("Job", "b", "1"), helm("Job", "a", "1"), helm("ConfigMap", "z", "1"), helm("Job", "light", "-5")),
    ) == ["light", "z", "a", "b", "plain", "early", "late", "post"]


def test_a_hook_gets_new_config_early_but_not_changed_config():
    migration = reader("Job", "migrate", {ARGO: "PreSync"})
    assert placed(migration, settings(), new=["settings"]) == ["settings migrate"]
    assert placed(migration, settings()) == ["migrate", "settings"]


@pytest.mark.parametrize("annotation", [f'{WAVE}: "1.5"', f"{ARGO}: presync", f"{HELM}: pre-upgrades"])
def test_a_slip_in_an_annotation_is_an_error(annotation):
    text = f"apiVersion: batch/v1\nkind: Job\nmetadata:\n  name: a\n  annotations:\n    {annotation}\n"
    with pytest.raises(Invalid, match=annotation.partition(":")[0]):
        Manifests().add("a.yaml", text, print)


def test_jobs_with_one_generate_name_stay_apart():
    found = Manifests()
    found.add("a.yaml", "---\napiVersion: batch/v1\nkind: Job\nmetadata: { generateName: seed- }\n" * 2, print)
    assert [ref.name[:5] for ref in found.objects] == ["seed-", "seed-"]


@pytest.mark.parametrize(("held", "first"), [(False, ["db", "migrate"]), (True, ["migrate"])])
def test_canaries_follow_earlier_waves_and_precede_later_ones(held, first):
    def changed(kind, name, wave):
        old, new = (reader(kind, name, {WAVE: wave}, image=image) for image in "12")
        return Change(new, old, Action.UPDATE, new)

    changes = [changed("StatefulSet", "db", "1"), changed("Job", "migrate", "2"), changed("Deployment", "web", "3")]
    ahead, _ = holding.ahead_of(changes[-1:], [*changes, changed("Job", "smoke", "4")], (), (), held=held)
    assert [manifest["metadata"]["name"] for manifest in ahead] == first
    assert order.position_of(copies.copy_of(changes[-1].manifest))[:2] == (Phase.MAIN, 3)


def definition(spec, *more_versions):
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
    versions = [
        {"name": name, "served": True, "storage": name == "v1", "schema": schema} for name in ("v1", *more_versions)
    ]
    return {"spec": {"versions": versions}}


def having(**properties):
    return {"type": "object", "properties": properties}


TEXT, OPEN = {"type": "string"}, {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


@pytest.mark.parametrize(
    ("old", "new", "lost"),
    [
        (definition(having(a=TEXT)), definition(having(a=TEXT, b=TEXT)), []),
        (definition(having(a=TEXT, b=TEXT)), definition(having(a=TEXT)), ["spec.b"]),
        (definition(having(a=TEXT)), definition(OPEN), []),
        (definition(OPEN), definition(having(a=TEXT)), ["spec.*"]),
        (definition({"type": "object", "additionalProperties": TEXT}), definition(having(a=TEXT)), ["spec.*"]),
        (
            definition(having(a={"type": "array", "items": having(b=TEXT, c=TEXT)})),
            definition(having(a={"type": "array", "items": having(b=TEXT)})),
            ["spec.a[].c"],
        ),
        (definition(OPEN, "v1beta1"), definition(OPEN), ["the version v1beta1"]),
    ],
)
def test_what_a_definition_loses_a_rollback_gives_back_and_takes_nothing(old, new, lost):
    assert definitions.lost(old, new) == lost
    widened = definitions.widened(new, old)
    assert definitions.lost(old, widened) == definitions.lost(new, widened) == []


def test_a_default_is_nothing_that_an_object_would_lose():
    schema = having(a={**TEXT, "default": "x"}, b={**TEXT, "default": "x"})
    assert schemas.without_defaults({"a": "x", "b": "y"}, schema) == {"b": "y"}


def test_a_field_that_changes_its_type_counts_as_lost():
    assert definitions.lost(definition(having(a=TEXT)), definition(having(a={"type": "integer"}))) == ["spec.a"]


@pytest.mark.parametrize(
    ("cause", "blamed"),
    [
        ({"field": "spec.source.http", "reason": "FieldValueForbidden", "message": "more than 1 type"}, ["git"]),
        ({"field": "spec.source", "message": 'Invalid value: "object": set exactly one of git and http'}, ["git"]),
        ({"field": "spec.source.http.url", "message": "Invalid value: not a URL"}, []),
        ({"field": "spec.size", "message": "Invalid value: too large"}, []),
    ],
)
def test_only_what_the_server_objects_to_is_taken_from_another_manager(cause, blamed):
    live = item("Pond", spec={"source": {"git": {"url": "a"}, "interval": 5}, "size": 1, "theirs": {"b": 1}})
    manifest = item("Pond", spec={"source": {"http": {"url": "a"}}, "size": 2})
    assert [path[-1][2:] for path in takeover.blocking(manifest, live, [cause])] == blamed


@pytest.mark.parametrize(
    ("live", "wanted", "keeps"),
    [
        ([reader(), settings()], [reader(name="other"), settings()], False),
        ([reader(), reader(name="worker")], [reader()], True),
        ([reader(), reader("Job")], [reader("Job")], False),
        ([item("Pond")], [item("Pond", "other")], False),
        ([settings()], [reader()], True),
    ],
)
def test_whether_manifests_keep_a_workload(live, wanted, keeps):
    assert identity.keeps_a_workload(bundle_of(live), set(map(Ref.of, wanted))) is keeps


@pytest.mark.parametrize(
    ("images", "meant"),
    [
        ({"app": 2}, {"newTag": "2"}),
        ({"app": "host:5000/shop/app:2"}, {"newName": "host:5000/shop/app", "newTag": "2"}),
        ({"app": "host:5000/app"}, {"newName": "host:5000/app"}),
        ({"app": "sha256:abc"}, {"digest": "sha256:abc"}),
        (["app:2"], {"newTag": "2"}),
        (["app=shop/app@sha256:abc"], {"newName": "shop/app", "digest": "sha256:abc"}),
        ([{"name": "app", "newTag": "2"}], {"newTag": "2"}),
    ],
)
def test_the_forms_of_images(images, meant):
    (image,) = KubernetesSettings(kustomize="overlay", images=images).images
    assert image.model_dump(by_alias=True, exclude_none=True) == {"name": "app", **meant}


@pytest.mark.parametrize("images", [{"app": ""}, {"app": "shop/app:"}, ["app"], {"app": None}, {"app": "a b"}])
def test_an_image_with_an_empty_tag_is_an_error(images):
    with pytest.raises(ValidationError):
        KubernetesSettings(kustomize="overlay", images=images)
