"""Each prediction beside its false alarms, on a cluster that is only a table of answers."""

import copy
import random
from types import SimpleNamespace

import pytest

from deployer.kube.client.api import ApiError
from deployer.kube.kinds.base import Action, Change
from deployer.kube.objects import resources
from deployer.kube.objects.model import Ref
from deployer.kube.prediction.predictor import PlannedChanges, predict
from deployer.kube.settings import HealthRule

GROUPS = {
    "apps/v1": "Deployment StatefulSet DaemonSet",
    "batch/v1": "Job CronJob",
    "rbac.authorization.k8s.io/v1": "Role RoleBinding",
    "networking.k8s.io/v1": "Ingress",
    "example.com/v1": "Certificate ServiceMonitor",
    "apps.openshift.io/v1": "DeploymentConfig",
}
SURE, PENDING = "sure", "pending"


def thing(kind, name, meta=None, **fields):
    version = next((version for version, kinds in GROUPS.items() if kind in kinds.split()), "v1")
    place = {} if kind in ("Node", "Namespace") else {"namespace": "shop"}
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, **place, **(meta or {})}, **fields}


def asks(limits=None, **requests):
    return {"name": "main", "resources": {"requests": requests, "limits": limits or {}}}


def app(kind="Deployment", name="web", main=None, spec=None, meta=None, **pod):
    template = {"spec": {"containers": [main or asks()], **pod}}
    return thing(kind, name, meta, spec={"replicas": 2, "template": template, **(spec or {})})


def node(name="one", labels=None, allocatable=None, capacity=None, **spec):
    status = {"allocatable": allocatable or {"cpu": "4", "memory": "8Gi"}, "capacity": capacity}
    return thing("Node", name, {"labels": {"zone": "a", "cores": "4", **(labels or {})}}, spec=spec, status=status)


class Server:
    """`hidden` are the kinds that the account may not read. `admit` answers the dry run of a pod."""

    def __init__(self, has=(), nodes=None, hidden=(), groups=(), admit=lambda spec: spec, allow=(), new=False):
        self.objects = [*has, *([node()] if nodes is None else nodes), *([] if new else [thing("Namespace", "shop")])]
        self.hidden, self.groups, self.admit, self.requests = hidden, groups, admit, []
        self.api, self.context = self, SimpleNamespace(allows=lambda guard: guard in allow)

    def _of(self, kind):
        self.requests.append(kind)
        if kind in self.hidden:
            raise ApiError(403, {"message": "forbidden"})
        return [item for item in self.objects if item["kind"] == kind]

    def items(self, resource, namespace, **options):
        return self._of(resource.kind)

    def get(self, resource, namespace, name):
        return next((item for item in self._of(resource.kind) if item["metadata"]["name"] == name), None)

    def read(self, path, query=None):
        if path == "/apis":
            return {"groups": [{"name": name} for name in self.groups]}
        nodes = self._of("Node")
        return {"items": nodes[: query["limit"]], "metadata": {"continue": "x" if nodes[query["limit"] :] else ""}}

    def resource_of(self, group, kind):
        return None

    def call(self, method, path, body, query, quiet):
        assert query == {"dryRun": "All"}
        self._of("dry run")
        if isinstance(self.admit, str):
            raise ApiError(403, {"message": f'pods "web-dry-run" is forbidden: {self.admit}'})
        return {"spec": self.admit(body["spec"])}


def update(old, new, stored=None):
    count = old.get("spec", {}).get("replicas")
    live = {**old, "status": dict.fromkeys(("replicas", "updatedReplicas", "availableReplicas"), count)}
    return Change(new, live, Action.UPDATE, result=stored or new)


def changes(items):
    return [item if isinstance(item, Change) else Change(item, None, Action.CREATE) for item in items]


def case(*step, says=None, how=SURE, others=(), planned=None, **server):
    return PlannedChanges(changes(step), others=changes(others), **(planned or {})), server, says, how


def affinity(*terms):
    terms = [{"matchExpressions": [{"key": k, "operator": o, "values": v} for k, o, *v in term]} for term in terms]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


HUGE, FIVE, GPU = app(main=asks(memory="9Gi")), asks(memory="5Gi"), app(main=asks({"example.com/gpu": 1}))
SIDECAR, SSD = {**FIVE, "restartPolicy": "Always"}, app(nodeSelector={"disk": "ssd"})
TAINTED = [node(taints=[{"key": "team", "value": "db", "effect": "NoSchedule"}])]
GPU_NODE = node(allocatable={"example.com/gpu": 1}, taints=[{"key": "example.com/gpu", "effect": "NoSchedule"}])
DEFAULTS = thing("LimitRange", "defaults", spec={"limits": [{"type": "Container", "default": {"memory": "9Gi"}}]})
WEBHOOK = thing("MutatingWebhookConfiguration", "sizes", webhooks=[{"rules": [{"resources": ["pods"]}]}])
NODES = {
    "too large": case(
        HUGE, says="Insufficient memory: a pod requests 9Gi, and the largest node that it may use has 8Gi"
    ),
    "an odd size": case(HUGE, nodes=[node(allocatable={"memory": "8000001Ki"})], says="8000001Ki (7.6Gi)"),
    "as large as the node": case(app(main=asks(memory="8Gi", cpu="4000m"))),
    "a limit stands for the request": case(app(main=asks({"cpu": 4.5})), says="requests 4500m"),
    "a high limit over a low request": case(app(main=asks({"cpu": 64}, cpu=1))),
    "an init container": case(app(initContainers=[asks(cpu=5)]), says="Insufficient cpu"),
    "init containers take turns": case(app(main=FIVE, initContainers=[FIVE, FIVE])),
    "a sidecar adds": case(app(main=FIVE, initContainers=[SIDECAR]), says="10Gi"),
    "an init container after a sidecar": case(app(initContainers=[SIDECAR, FIVE]), says="10Gi"),
    "an init container before a sidecar": case(app(initContainers=[FIVE, SIDECAR])),
    "overhead": case(app(main=FIVE), admit=lambda spec: {**spec, "overhead": {"memory": "4Gi"}}, says="9Gi"),
    "the step's LimitRange": case(app(), DEFAULTS, says="9Gi"),
    "a request of its own beside it": case(app(main=asks(memory="1Gi")), DEFAULTS),
    "no device": case(GPU, says="Insufficient example.com/gpu"),
    "its plugin comes with it": case(GPU, app("DaemonSet", "plugin")),
    "no plugin brings memory": case(HUGE, app("DaemonSet", "plugin"), says="Insufficient memory"),
    "no node has both": case(
        app(main=asks(cpu=8, memory="8Gi")),
        nodes=[node(), node("two", None, {"cpu": "8", "memory": "1Gi"})],
        says="no one node",
    ),
    "a large node on a later page": case(HUGE, nodes=[*[node()] * 30, node("big", None, {"memory": "1Ti"})]),
    "a selector": case(SSD, says="didn't match Pod's node affinity/selector: disk=ssd"),
    "a selector that is met": case(SSD, nodes=[node(), node("two", {"disk": "ssd"})]),
    "affinity": case(app(affinity=affinity([("zone", "In", "a"), ("cores", "Gt", "4")])), says="cores Gt (4)"),
    "one term is enough": case(
        app(
            affinity=affinity([("zone", "In", "b")], [("x", "NotIn", "y"), ("x", "DoesNotExist"), ("cores", "Lt", "5")])
        )
    ),
    "a taint": case(app(), nodes=TAINTED, says="untolerated taint team=db:NoSchedule"),
    "another value": case(app(tolerations=[{"key": "team", "value": "ui"}]), nodes=TAINTED, says="taint"),
    "tolerated": case(app(tolerations=[{"operator": "Exists"}]), nodes=TAINTED),
    "admission may tolerate a device's taint": case(GPU, nodes=[GPU_NODE], hidden=["dry run"]),
    "but only for a pod that asks for it": case(app(), nodes=[GPU_NODE], hidden=["dry run"], says="taint"),
    "a device whose plugin restarts": case(
        GPU, nodes=[node(allocatable={"example.com/gpu": "0"}, capacity={"example.com/gpu": "2"})]
    ),
    "a cordon": case(app(), nodes=[node(taints=[{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}])]),
    "a cloud's node": case(HUGE, nodes=[node(providerID="aws:///eu-west-1a/i-0")]),
    "kind's node": case(HUGE, nodes=[node(providerID="kind://docker/kind/one")], says="9Gi"),
    "a virtual node": case(HUGE, nodes=[node(labels={"type": "virtual-kubelet"})]),
    "Karpenter": case(HUGE, groups=["karpenter.sh"]),
    "an autoscaler's status": case(HUGE, has=[thing("ConfigMap", "cluster-autoscaler-status")]),
    "an autoscaler's Deployment": case(HUGE, has=[app(name="my-cluster-autoscaler")]),
    "an autoscaler in the step": case(HUGE, app(name="cluster-autoscaler")),
    "a machine autoscaler": case(HUGE, groups=["autoscaling.openshift.io"], has=[thing("MachineAutoscaler", "a")]),
    "OpenShift with none": case(
        app("DeploymentConfig", main=asks(cpu=5)), groups=["autoscaling.openshift.io"], says="cpu"
    ),
    "no nodes yet": case(HUGE, nodes=[]),
    "no right to list nodes": case(HUGE, hidden=["Node"]),
    "another scheduler": case(app(main=asks(cpu=5), schedulerName="volcano")),
    "a webhook shrinks the pod": case(HUGE, admit=lambda spec: {**spec, "containers": [asks()]}),
    "no dry run, and no webhook": case(HUGE, hidden=["dry run"], says="9Gi"),
    "no dry run, and a webhook": case(HUGE, hidden=["dry run"], has=[WEBHOOK]),
    "a webhook shrinks the workload": case(update(app(), HUGE, stored=app(main=FIVE))),
    "Helm will drop the selector": case(
        update(SSD, app(main=FIVE), stored=app(main=FIVE, nodeSelector={"disk": "ssd"}))
    ),
    "no replicas": case(app(main=asks(cpu=5), spec={"replicas": 0})),
    "paused": case(app(main=asks(cpu=5), spec={"paused": True})),
    "a Job": case(app("Job", main=asks(cpu=5)), says="Job/web"),
    "a suspended Job": case(app("Job", main=asks(cpu=5), spec={"suspend": True})),
    "a CronJob": case(thing("CronJob", "report", spec={"jobTemplate": HUGE})),
    "a DaemonSet": case(app("DaemonSet", main=asks(cpu=5)), says="DaemonSet/web"),
    "a DaemonSet for no node": case(app("DaemonSet", main=asks(cpu=5), nodeSelector={"disk": "ssd"})),
    "the same template": case(update(HUGE, {**HUGE, "spec": {**HUGE["spec"], "minReadySeconds": 1}})),
    "a health rule": case(HUGE, planned={"rules": [HealthRule(kind="Deployment")]}),
    "a command goes first": case(HUGE, planned={"has_unknown_steps": True}),
}


def reads(source="secretKeyRef", **keys):
    return {"name": "main", "env": [{"name": "A", "valueFrom": {source: {"name": "db", "key": "url", **keys}}}]}


def mounts(**source):
    return app(main={"name": "main", "volumeMounts": [{"name": "v"}]}, volumes=[{"name": "v", **source}])


def secret(key, **meta):
    return thing("Secret", "db", meta, data={key: ""})


def written_by(manager):
    return secret("url", managedFields=[{"manager": manager, "fieldsV1": {"f:data": {"f:url": {}}}}])


READER, NO_SECRET = app(main=reads()), {"says": 'Secret "db" not found', "how": PENDING}
ROLE = thing("Role", "maker", rules=[{"resources": ["secrets"], "verbs": ["create"]}])
ITEMS = mounts(configMap={"name": "db", "items": [{"key": "url", "path": "url"}]})
BOTH_KEYS = thing("Secret", "db", data={"url": "", "uri": ""})
CLAIM = mounts(persistentVolumeClaim={"claimName": "data-db-0"})
REFERENCES = {
    "its own Secret lacks the key": case(READER, secret("uri"), says="couldn't find key url in Secret/db"),
    "it has it as text": case(READER, thing("Secret", "db", stringData={"url": ""})),
    "an item": case(ITEMS, thing("ConfigMap", "db", data={"uri": ""}), says="key url in ConfigMap/db"),
    "a binary item": case(ITEMS, thing("ConfigMap", "db", binaryData={"url": ""})),
    "Helm drops the key": case(READER, update(written_by("helm"), secret("uri"), BOTH_KEYS), says="key url"),
    "another manager's key stays": case(READER, update(written_by("vault"), secret("uri"), BOTH_KEYS)),
    "it is marked to be filled": case(READER, secret("uri", annotations={"generator.example.com/fill": "url"})),
    "a chart's labels": case(READER, secret("uri", labels={"helm.sh/chart": "a", "app": "b"}), says="key url"),
    "a command may add the key": case(
        READER, update(secret("uri"), secret("uri")), planned={"has_unknown_steps": True}
    ),
    "not to a new Secret": case(READER, secret("uri"), planned={"has_unknown_steps": True}, says="key url"),
    "a token": case(READER, thing("Secret", "db", type="kubernetes.io/service-account-token")),
    "a migration fills no key": case(READER, secret("uri"), app("Job", "migrate"), says="key url"),
    "a Job with rights may": case(
        READER, secret("uri"), app("Job", "fill", serviceAccountName="admin"), has=[thing("ServiceAccount", "admin")]
    ),
    "also by the field's old name": case(
        READER, secret("uri"), app("Job", "fill", serviceAccount="admin"), has=[thing("ServiceAccount", "admin")]
    ),
    "no Secret": case(READER, **NO_SECRET),
    "it exists": case(READER, has=[secret("url")]),
    "another's Secret lacks the key": case(READER, has=[secret("uri")], says="key url", how=PENDING),
    "no right to read it": case(READER, hidden=["Secret"]),
    "optional": case(app(main=reads(optional=True))),
    "a pull secret": case(app(imagePullSecrets=[{"name": "db"}])),
    "an unmounted volume": case(app(volumes=[{"name": "v", "secret": {"secretName": "db"}}])),
    "a custom resource": case(READER, thing("Certificate", "any")),
    "a monitor makes nothing": case(READER, thing("ServiceMonitor", "web"), **NO_SECRET),
    "a Job": case(READER, app("Job", "setup")),
    "a Job that needs it too": case(READER, app("Job", "migrate", main=reads()), **NO_SECRET),
    "an annotation names it": case(READER, thing("Service", "web", {"annotations": {"a.example.com/name": "db"}})),
    "a release of that name": case(
        app(main=reads(), meta={"annotations": {"meta.helm.sh/release-name": "db"}}), **NO_SECRET
    ),
    "an Ingress's certificate": case(READER, thing("Ingress", "web", spec={"tls": [{"secretName": "db"}]})),
    "a controller": case(READER, app(name="operator"), ROLE),
    "a neighbour with no rights": case(READER, app(name="worker"), **NO_SECRET),
    "a CSI driver": case(app(main=reads(), volumes=[{"name": "v", "csi": {"driver": "secrets-store"}}])),
    "a webhook replaces the reference": case(READER, admit=lambda spec: {**spec, "containers": [asks()]}),
    "an earlier step": case(READER, others=[secret("url")]),
    "an earlier step with other things": case(READER, others=[thing("ConfigMap", "db")], **NO_SECRET),
    "a new namespace": case(READER, new=True),
    "an account": case(app(serviceAccountName="robot"), says='ServiceAccount "robot"', how=PENDING),
    "the default account": case(app(serviceAccountName="default")),
    "a priority class": case(app(priorityClassName="high"), says='PriorityClass "high"', how=PENDING),
    "a claim": case(CLAIM, says='"data-db-0" not found', how=PENDING),
    "a StatefulSet's claim": case(
        CLAIM, app("StatefulSet", "db", spec={"volumeClaimTemplates": [{"metadata": {"name": "data"}}]})
    ),
}

INSECURE = 'violates PodSecurity "baseline:latest": privileged'
ADMISSION = {
    "Pod Security": case(app(), admit=INSECURE, says=INSECURE),
    "the step relabels the namespace": case(app(), thing("Namespace", "shop"), admit=INSECURE),
    "OpenShift": case(app(), admit=INSECURE, groups=["security.openshift.io"]),
    "a LimitRange": case(app(), admit="maximum cpu usage per Container is 1, but limit is 2", says="limit is 2"),
    "the step changes it": case(app(main=FIVE), DEFAULTS, admit="maximum cpu usage per Container is 1, but limit is 2"),
    "a quota wants limits": case(app(), admit="failed quota: q: must specify limits.cpu for: main", says="limits.cpu"),
    "a policy against bare pods": case(app(), admit='admission webhook "x" denied the request: no owner'),
}


def quota(used, scopes=None, **hard):
    hard = {key.replace("_", "."): value for key, value in hard.items()}
    return thing(
        "ResourceQuota", "small", spec={"hard": hard, "scopes": scopes}, status={"used": dict.fromkeys(hard, used)}
    )


def running(name="web", count=2, cpu=1, meta=None, **spec):
    owned = {"ownerReferences": [{"kind": "ReplicaSet", "name": f"{name}-abc", "controller": True}], **(meta or {})}
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    return [
        thing("Pod", f"{name}-abc-{n}", owned, spec={"containers": [asks(cpu=cpu)], **spec}, status=status)
        for n in range(count)
    ]


def sized(cpu=1, name="web", hostname="new", **spec):
    return app(name=name, main=asks(cpu=cpu), spec=spec, hostname=hostname)


def roll(cpu=1, name="web", **spec):
    return update(sized(name=name, hostname="old"), sized(cpu, name, **spec))


ONE_DOWN = {"rollingUpdate": {"maxUnavailable": 1}}
FULL, SHARED = [quota(2, cpu=2), *running()], [quota(4, cpu=4), *running()]
CANARIES = {"canaries": {Ref.of(app()): 2}}
QUOTAS = {
    "too many": case(
        sized(replicas=3), has=[quota(0, pods=2)], says="limits pods to 2, and this step's changed workloads need 3"
    ),
    "just enough": case(sized(), has=[quota(0, requests_cpu=2)]),
    "two together": case(sized(), sized(name="api"), has=[quota(0, cpu=3)], says="need 4"),
    "scaling up": case(roll(hostname="old", replicas=3), has=FULL, says="need 3"),
    "scaling down under a lowered quota": case(
        roll(hostname="old", replicas=1), has=[quota(2, cpu="500m"), *running()]
    ),
    "scaling up beside cheaper pods": case(roll(hostname="old", replicas=3), has=[quota(1, cpu=2), *running(cpu=0.5)]),
    "a line that no pod counts against": case(
        GPU, has=[quota(0, **{"limits.example.com/gpu": 0})], nodes=[node(allocatable={"example.com/gpu": 1})]
    ),
    "no room to surge": case(roll(), has=FULL, says="no room to surge"),
    "that is allowed": case(roll(), has=FULL, allow=["no-room-to-surge"]),
    "one may go down": case(roll(strategy=ONE_DOWN), has=FULL),
    "Recreate": case(roll(strategy={"type": "Recreate"}), has=FULL),
    "Recreate, and larger": case(roll(2, strategy={"type": "Recreate"}), has=FULL, says="need 4"),
    "the last old pod is in the way": case(roll(2), has=SHARED, says="need 5"),
    "fewer replicas make room": case(roll(replicas=1), has=FULL),
    "a neighbour fills it": case(roll(), has=[*SHARED, *running("api")], says="beside the 2 that other pods hold"),
    "the neighbour shrinks": case(roll(), roll(name="api", hostname="old", replicas=1), has=[*SHARED, *running("api")]),
    "the neighbour rolls in place": case(roll(), roll(name="api", strategy=ONE_DOWN), has=[*SHARED, *running("api")]),
    "an earlier step changes the neighbour": case(roll(), others=[roll(name="api")], has=[*SHARED, *running("api")]),
    "its pods are leaving": case(
        roll(), has=[*SHARED, *running("api", meta={"deletionTimestamp": "x"})], says="small", how=PENDING
    ),
    "its pods run to an end": case(
        roll(), has=[*SHARED, *running("api", restartPolicy="Never")], says="small", how=PENDING
    ),
    "the step raises it": case(roll(), quota(2, cpu=3), has=FULL),
    "the step brings it": case(sized(), quota(0, cpu=1), says="limits cpu to 1"),
    "a scope that covers them": case(
        sized(), has=[quota(0, ["NotBestEffort", "NotTerminating"], pods=1)], says="need 2"
    ),
    "a scope that does not": case(sized(), has=[quota(0, ["BestEffort"], pods=1)]),
    "canaries": case(roll(), has=[quota(2, cpu=3), *running()], planned=CANARIES, says="2 canary pod(s)"),
    "room for them": case(roll(), has=SHARED, planned=CANARIES),
    "Jobs take turns": case(app("Job", "a"), app("Job", "b"), has=[quota(0, pods=1)]),
    "a Job over it": case(app("Job", main=asks(cpu=2)), has=[quota(0, cpu=1)], says="Job/web"),
    "what the server says a pod costs": case(
        roll(),
        has=[*FULL, WEBHOOK],
        admit="exceeded quota: small, requested: cpu=1500m, used: cpu=2, limited: cpu=2",
        says="need 3",
    ),
    "no right to list quotas": case(roll(), has=FULL, hidden=["ResourceQuota"]),
}
TABLES = {"nodes": NODES, "references": REFERENCES, "admission": ADMISSION, "quotas": QUOTAS}
CASES = {f"{title}: {name}": row for title, table in TABLES.items() for name, row in table.items()}


@pytest.mark.parametrize("name", CASES)
def test_prediction(name):
    planned, server, says, how = CASES[name]
    findings = predict(planned, Server(**server))
    assert bool(findings) == bool(says), findings
    for finding in findings:
        assert says in finding.message and finding.pending == (how == PENDING)


def test_a_good_deploy_asks_little_however_many_workloads_it_has():
    def requests(*step):
        server = Server(has=[secret("url")])
        assert not predict(PlannedChanges(changes(step)), server)
        return sorted(server.requests)

    assert requests(secret("url"), Change(READER, READER, Action.NONE)) == []
    assert requests(READER) == ["Node", "ResourceQuota", "Secret", "dry run"]
    many = (app(name=f"web-{number}", main=reads()) for number in range(50))
    assert requests(*many) == ["LimitRange", "Namespace", "Node", "ResourceQuota", "Secret"]


@pytest.mark.parametrize(
    ("text", "shown"), [("1.5Gi", "1536Mi"), ("1e3", "1k"), ("500M", "500M"), (0.5, "500m"), ("1Ei", "1Ei"), ("x", "0")]
)
def test_quantities(text, shown):
    assert resources.show("memory", resources.quantity(text)) == shown


def test_a_manifest_of_any_shape_is_left_for_the_server_to_refuse():
    """In a namespace that does not exist yet, no dry run has looked at it."""

    def places(value):
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            if key not in ("apiVersion", "kind", "metadata"):
                yield value, key
                yield from places(value[key])

    chance = random.Random(1)
    for planned, server, _, _ in list(CASES.values()) * 4:
        manifests = [copy.deepcopy(change.manifest) for change in planned.changes]
        holder, key = chance.choice([place for manifest in manifests for place in places(manifest)])
        holder[key] = chance.choice([None, "x", 7, True, [], ["x"], [{}], {"x": []}])
        findings = predict(PlannedChanges(changes(manifests)), Server(**server | {"hidden": ["dry run"]}))
        assert {finding.guard for finding in findings} <= {"would-fail"}
