"""Connect to the `kubernetes` Service from a running pod's network namespace."""

from __future__ import annotations

import contextlib
from collections import Counter
from functools import partial
from typing import Any, Callable, TypedDict

from ._layout import Layout
from ._parallel import run_all
from ._pods import Credential, Pod, has_own_network, in_network_of, mounted_credentials, running_pods, usual_service
from ._probe import ProbeResult, run_probe

_MOST_PODS = 5
# The time in which a probe and a look at the firewall end, in time-outs.
PATIENCE = 12


class _Samples(TypedDict):
    samples: int


class PodsRequest(_Samples, total=False):
    # In place of the address that most pods were given.
    service: str


class PodProbe(TypedDict):
    pod: str
    probe: ProbeResult
    # Of one that fails: whether it has firewall rules of its own, as under a mesh's or a VPN's sidecar.
    intercepted: bool


class PodsReading(TypedDict, total=False):
    """Empty on a host that runs no pod."""

    # Empty, and alone, if no pod shows the address that it was given.
    service: str
    credentials: list[Credential]
    # One pod, and more only if it gets no answer.
    probes: list[PodProbe]
    # The same from the node, if no pod gets every answer.
    from_node: ProbeResult


def probe_from(layout: Layout, pod: Pod | None, server: str, samples: int = 1) -> ProbeResult:
    """With the kubelet's certificate, since only a known client is told which API server has answered."""
    credential = layout.kubeconfigs.get("kubelet")
    task = partial(run_probe, {"server": server, "credential": credential, "samples": samples}, layout.seconds)
    return in_network_of(pod, layout.seconds * PATIENCE, task) if pod else task()


def answers(result: ProbeResult) -> list[bool]:
    return ["status" in attempt for attempt in result["attempts"]]


def side_by_side(layout: Layout, tasks: list[Callable[[], Any]]) -> list[Any]:
    results = run_all(tasks, layout.seconds * PATIENCE)
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


def _has_own_rules(layout: Layout, pod: Pod) -> bool:
    from ._firewall import has_rules

    return in_network_of(pod, layout.seconds * PATIENCE, has_rules)


def _try_pod(layout: Layout, pod: Pod, service: str, samples: int) -> PodProbe | None:
    """None if the pod has ended meanwhile."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        result = probe_from(layout, pod, service, samples)
        intercepted = not any(answers(result)) and _has_own_rules(layout, pod)
        if has_own_network(pod):
            return {"pod": pod.name, "probe": result, "intercepted": intercepted}
    return None


def _likeliest_first(pods: list[Pod]) -> list[Pod]:
    """Those that are meant to use the API, and a pod of each namespace before a second of any."""
    seen: Counter[str] = Counter()
    ranks = {}
    for pod in sorted(pods, key=lambda pod: (not pod.account, pod.name)):
        namespace = pod.name.partition("/")[0]
        ranks[pod] = (seen[namespace], not pod.account, namespace != "kube-system", pod.name)
        seen[namespace] += 1
    return sorted(pods, key=ranks.__getitem__)


def read_pods(layout: Layout, spec: PodsRequest) -> PodsReading:
    pods = running_pods(layout) if "kubelet" in layout.kubeconfigs and not layout.other_layout else []
    if not (service := spec.get("service") or usual_service(pods)):
        return {"service": ""} if any(map(has_own_network, pods)) else {}
    # A pod that was given another address may belong to another cluster, such as a virtual one.
    credentials = mounted_credentials([pod for pod in pods if pod.service == service])
    candidates = _likeliest_first(list(filter(has_own_network, pods)))[:_MOST_PODS]
    tries: list[Callable[[], Any]] = [partial(_try_pod, layout, pod, service, spec["samples"]) for pod in candidates]
    probes: list[PodProbe] = list(filter(None, side_by_side(layout, tries[:1])))
    reading: PodsReading = {"service": service, "credentials": credentials, "probes": probes}
    if not tries or (probes and all(answers(probes[0]["probe"]))):
        return reading
    others = [] if probes and any(answers(probes[0]["probe"])) else tries[1:]
    from_node, *more = side_by_side(layout, [partial(probe_from, layout, None, service, spec["samples"]), *others])
    return {**reading, "probes": [*probes, *filter(None, more)], "from_node": from_node}
