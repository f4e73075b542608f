"""Many Kubernetes objects: new, unchanged, on a distant server, and ten times as many."""

from dataclasses import replace
from functools import partial

from integration.benchmark import sites
from integration.benchmark.measuring import DEPLOYER, REMOTE_DELAY, Spoiled, in_turn
from integration.benchmark.table import Figure
from integration.kubernetes import samples

_SERVER_SIDE = "kubectl apply --server-side -f chart/templates"
_BESIDE = "`kubectl apply --server-side`"


def objects(count):
    """Of every ten, eight are ConfigMaps, one is a Secret and one a Role."""

    def one(number):
        name = f"item-{number}"
        if number % 10 == 8:
            return samples.manifest("v1", "Secret", name, stringData={"token": f"token-of-{number:08}"})
        if number % 10 == 9:
            rule = {"apiGroups": [""], "resources": ["configmaps"], "resourceNames": [name], "verbs": ["get"]}
            return samples.manifest("rbac.authorization.k8s.io/v1", "Role", name, rules=[rule])
        return samples.config_map(name, owner=f"team-{number % 17}", url=f"https://{name}.example.com/", level="info")

    return [one(number) for number in range(count)]


def _create(new_site, line, count, counted=False, delay=0.0):
    site = new_site()
    site.write(objects(count))
    cost = site.run(line, counted, delay).succeeded()
    if not site.kube.get("configmaps", f"item-{count - 3}"):
        raise Spoiled(f"`{line}` did not make every object")
    return cost


def new(count=1000):
    with sites.kubernetes() as new_site:
        ours, theirs = in_turn([partial(_create, new_site, line, count) for line in (DEPLOYER, _SERVER_SIDE)], rounds=3)
    return Figure.ratio(f"{count:,} new objects", ours, theirs, _BESIDE, 0.6)


def unchanged(count=1000):
    with sites.kubernetes() as new_site:
        own, raw = new_site(), new_site()
        sides = [partial(own.run, DEPLOYER), partial(raw.run, _SERVER_SIDE)]
        for site, side in zip((own, raw), sides, strict=True):
            site.write(objects(count))
            side().succeeded()
        ours, theirs = in_turn(sides, rounds=5)
        own.kube.kubectl("patch", "configmap", "item-5", "--patch", '{"data": {"level": "debug"}}')
        own.run(DEPLOYER).succeeded()
        mended = own.kube.get("configmaps", "item-5")["data"]["level"] == "info"
    figure = Figure.ratio(f"The same {count:,}, unchanged", ours, theirs, _BESIDE, 0.15)
    return replace(
        figure, result=f"{figure.result}; drift {'mended' if mended else 'missed'}", met=figure.met and mended
    )


def remote(count=500):
    with sites.kubernetes() as new_site:
        for line in (DEPLOYER, _SERVER_SIDE):  # fills kubectl's caches
            _create(new_site, line, 10)
        ours, theirs = (_create(new_site, line, count, delay=REMOTE_DELAY) for line in (DEPLOYER, _SERVER_SIDE))
    return Figure.ratio(f"{count:,} new objects, 50 ms away", ours, theirs, _BESIDE, 0.6)


def tenfold(count=1000):
    with sites.kubernetes() as new_site:
        (small,) = in_turn([partial(_create, new_site, DEPLOYER, count)], rounds=3)
        large = _create(new_site, DEPLOYER, count * 10)
    times = large.seconds / small.seconds
    result, met = f"{times:.1f} times; {large.megabytes:.0f} MB", times <= 11 and large.megabytes < 400
    target = "11 times or less; under 400 MB"
    return Figure(
        f"{count * 10:,} new objects", result, target, met, large, replace(small, requests=None), f"{count:,}"
    )
