"""What a release brings beside its canaries: new workloads, a first route, Jobs, and changed config."""

from integration.canaries.apps import MANUAL, NOT_BAD, Deploys, on
from integration.helm.releases import HELM_4, Releases
from integration.kubernetes.gateway import ROUTES
from integration.kubernetes.samples import config_map, env_from, service, workload
from integration.kubernetes.traffic import app, serve, service_traffic
from testkit.waiting import eventually


def behind_web(made):
    """Its pods get the label that the Service `web` selects, and it keeps a selector of its own."""
    own = {"part": made["metadata"]["name"]}
    made["spec"]["selector"] = {"matchLabels": own}
    made["spec"]["template"]["metadata"]["labels"] = {"app": "web", **own}
    return made


@on("kubernetes", "helm")
def test_new_workloads_behind_a_serving_service_get_no_request_at_0_percent(kube, target):
    deploys = Deploys(kube, target)

    def run(*workloads):
        objects = [*map(behind_web, workloads), service()]
        return deploys.run(*objects, canary={"traffic": ["0%"], "drain": "4s"}, step=NOT_BAD | MANUAL)

    run(app(1, name="old")).expect(0, "deployed")
    with service_traffic(kube) as traffic:
        agent = workload("DaemonSet", 3, serve(3), "agent")
        held = run(app(2, name="new"), agent).expect(0, "awaiting-promotion")
        assert [e for e in held.events if e["event"] == "check" and "new-deployer-canary" in e["message"]]
        assert (kube.names("daemonsets"), traffic.sample(30), set(traffic.versions)) == ([], {"1": 30}, {"1"})
        deploys.elsewhere("promote").expect(0, "deployed")
    assert (traffic.lost, kube.serving(), deploys.leftovers()) == ([], ["2", "3"], [])


@on("kubernetes", "helm")
def test_a_route_and_a_service_that_come_with_the_release_carry_its_share(kube, gateway, target):
    deploys, front = Deploys(kube, target), service()
    scheme = {"traefik.ingress.kubernetes.io/service.nativelb": "false"}
    front["metadata"]["annotations"] = {**scheme, "external-dns.alpha.kubernetes.io/hostname": "shop.test"}
    front["spec"]["sessionAffinity"] = "ClientIP"
    others = [app(3, name="api"), service("api"), gateway.route("api")]
    others[-1]["spec"]["rules"][0]["matches"] = [{"path": {"value": "/index.html"}}]

    deploys.run(app(1)).expect(0, "deployed")
    canary = {"traffic": ["10%", "50%"], "drain": "4s"}
    deploys.run(app(2), front, gateway.route(), *others, canary=canary, step=MANUAL).expect(0, "awaiting-promotion")
    copy = kube.get("services", "web-deployer-canary")
    notes = {key: value for key, value in copy["metadata"]["annotations"].items() if not key.startswith("deployer/")}
    assert (notes, copy["spec"]["sessionAffinity"], kube.names(ROUTES)) == (scheme, "ClientIP", ["web"])
    with gateway.traffic() as traffic:
        eventually(lambda: 40 <= traffic.sample(100)["2"] <= 60)
        deploys.elsewhere("promote").expect(0, "deployed")
        assert traffic.sample(20) == {"2": 20}
    (backend,) = kube.get(ROUTES, "web")["spec"]["rules"][0]["backendRefs"]
    assert (traffic.lost, backend["weight"], kube.names(ROUTES), deploys.leftovers()) == ([], 1, ["api", "web"], [])


@on("kubernetes", "helm3")
def test_a_deployment_that_is_replaced_for_new_labels_loses_no_request(kube, target):
    deploys = Deploys(kube, target)
    deploys.run(app(1), service()).expect(0, "deployed")
    web, front = app(2, name="shop"), service("shop")
    web["metadata"]["name"] = front["metadata"]["name"] = "web"
    deploys.plan(web, front, canary={"traffic": ["0%"], "drain": "4s"})
    with service_traffic(kube) as traffic:
        kube.project.run("--allow", "immutable-field").expect(0, "deployed")
        assert traffic.sample(10) == {"2": 10}
    assert (traffic.lost, deploys.leftovers(), kube.get("services", "web")["spec"]["selector"]) == (
        [],
        [],
        {"app": "shop"},
    )


@on("kubernetes", "helm", "helm3")
def test_recreate_with_new_config_loses_no_request_and_runs_each_job_once(kube, target):
    deploys = Deploys(kube, target)
    diary = deploys.helm or Releases(kube, HELM_4)

    def run(version, then="true"):
        web = app(version, tag=1, envFrom=env_from(), spec={"strategy": {"type": "Recreate"}})
        work = [diary.recording("seed$version", f"{then} {version}", "seed", envFrom=env_from())]
        if target == "helm":
            shards = {"completions": 2, "parallelism": 2, "completionMode": "Indexed"}
            work.append(diary.recording("shard$version", f"true {version}", "shards", envFrom=env_from(), spec=shards))
        objects = [web, service(), config_map(version=str(version)), *work]
        return deploys.run(*objects, canary={"traffic": ["0%"], "drain": "4s"})

    run(1).expect(0, "deployed")
    with service_traffic(kube) as traffic:
        if target == "helm3":
            assert run(3, "false").expect(1, "rolled-back").step["not_undone"] == ["whatever Job/seed did"]
            assert (kube.names("jobs"), deploys.leftovers()) == ([], [])
        run(2).expect(0, "deployed")
    versions = [answer.version for answer in traffic.answers]
    assert traffic.lost == [] and versions == sorted(versions) and versions[-1] == "2"
    assert (diary.diary().count("seed2"), diary.diary().count("shard2")) == (1, 2 if target == "helm" else 0)
    assert (deploys.leftovers(), kube.get("services", "web")["spec"]["selector"]) == ([], {"app": "web"})
    if deploys.helm:
        deploys.helm.run("upgrade", "shop", "chart", "--wait", "--wait-for-jobs")
        assert diary.diary().count("seed2") == 1
