"""Finding the pods behind Services, and trying each port on some of them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from deployer import parallel
from deployer.kube.client.cluster import PODS, Cluster
from deployer.kube.health import pods, services
from deployer.kube.health.connections import Connector
from deployer.kube.health.services import Answer, Port, PortState
from deployer.kube.objects.model import Object, Ref, controller_of, dig, is_terminating, labels_of, uid_of
from deployer.kube.objects.selectors import selector_text, selects

_PODS_TRIED = 5  # of one workload, in which perhaps only the leader listens


class Endpoints:
    def __init__(self, cluster: Cluster, connector: Connector) -> None:
        self._cluster = cluster
        self._connector = connector
        self._settled: dict[tuple[str, int], Answer] = {}  # by pod and port; a refusal is tried again

    def try_ports(self, found: Sequence[Object], own_pods: Sequence[Object]) -> dict[Ref, dict[Port, Answer]]:
        """For Services with a selector. Where they select some of `own_pods`, the others may be on their way out."""
        ready = list(filter(serves, own_pods))
        behind = dict(zip(map(Ref.of, found), parallel.each(partial(self._behind, ready), found), strict=True))
        jobs = [(Ref.of(service), port) for service in found for port in services.ports_of(service)]
        answers = dict(zip(jobs, parallel.each(lambda job: self._try(job[1], behind[job[0]]), jobs), strict=True))
        serving = {uid_of(pod) for (ref, _), a in answers.items() if a.state in services.WORKING for pod in behind[ref]}
        selectors = {Ref.of(service): selector_text(services.selector_of(service)) for service in found}
        result: dict[Ref, dict[Port, Answer]] = {ref: {} for ref in behind}
        for (ref, port), answer in answers.items():
            if answer.state is PortState.NO_PODS:
                answer = replace(answer, detail=f"no ready pod has the labels {selectors[ref]}")
            elif answer.pod and uid_of(answer.pod) in serving:
                answer = replace(answer, optional=services.declares(answer.pod, port.on(answer.pod)))
            result[ref][port] = answer
        return result

    def _behind(self, own_pods: Sequence[Object], service: Object) -> list[Object]:
        selector, namespace = services.selector_of(service), Ref.of(service).namespace
        own = [pod for pod in own_pods if selects(selector, labels_of(pod)) and Ref.of(pod).namespace == namespace]
        return own or list(filter(serves, self._cluster.items(PODS, namespace, selector_text(selector))))

    def _try(self, port: Port, behind: Sequence[Object]) -> Answer:
        if not behind:
            return Answer(PortState.NO_PODS)
        workloads = defaultdict(list)
        for pod in behind:
            if number := port.on(pod):
                workloads[dig(controller_of(pod), "uid", default=uid_of(pod))].append((pod, number))
        if not workloads:
            return Answer(PortState.CLOSED, f"none of its pods has a {port.protocol} port named {port.target}")
        if port.protocol != "TCP":
            return Answer(PortState.UNKNOWN, f"it has ready endpoints, but {port.protocol} cannot be tried")
        return services.of_workloads([self._try_workload(members) for members in workloads.values()])

    def _try_workload(self, members: Sequence[tuple[Object, int]]) -> Answer:
        refusals = []
        for pod, number in members[:_PODS_TRIED]:
            answer = self._settled.get((uid_of(pod), number)) or self._connector.connect(pod, number)
            if answer.state is not PortState.CLOSED:
                self._settled[uid_of(pod), number] = answer
                return answer
            refusals.append(answer)
        return refusals[0]

    def forget(self) -> None:
        """A pod that stays may reload its config, and listen elsewhere."""
        self._settled.clear()


def serves(pod: Object) -> bool:
    """A chart often gives its Jobs the labels of its servers."""
    return pods.is_ready(pod) and not is_terminating(pod) and dig(controller_of(pod), "kind") != "Job"
