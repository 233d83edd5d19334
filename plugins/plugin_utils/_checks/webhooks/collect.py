"""What is read about webhooks and aggregated APIs, and whether a Service selects the pods of another workload."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ..._cluster.cluster import Cluster, derived
from ..._cluster.path import State
from ..._cluster.requests import Request
from . import queries
from .backends import BackendProbes, backend_probes, bundles, is_trusted, secret_lookups, source, verifications
from .targets import LISTINGS, Backend, Pod, Target, Workload

_NO_SERVER = (State.REFUSED, State.NO_TLS)
# Labels that say what a pod is, best first.
_IDENTITY = (
    "app.kubernetes.io/name",
    "app",
    "k8s-app",
    "app.kubernetes.io/component",
    "component",
    "app.kubernetes.io/instance",
)
# Labels that say which release of it a pod runs, or which replica it is.
_TRANSIENT_KEY = re.compile(
    r"version|revision|hash|chart|release|track|canary|stable|colou?r|slot|build|commit|generation|index|pod-name|uid"
    r"|(?:^|[./_-])(?:rev|sha|tag|ver)$",
    re.IGNORECASE,
)
_TRANSIENT_VALUE = re.compile(
    r"v?\d[\w.-]*|.*\d\.\d.*|(?=.*\d)[0-9a-f]{7,}|canary|stable|blue|green|latest", re.IGNORECASE
)


def _stable(labels: dict[str, str]) -> dict[str, str]:
    return {k: v for k, v in labels.items() if not _TRANSIENT_KEY.search(k) and not _TRANSIENT_VALUE.fullmatch(v)}


@dataclass(frozen=True, eq=False)
class Mix:
    """The ready pods of a Service that selects more than one application."""

    probes: BackendProbes
    own: dict[Backend, Pod]
    # The pods of other workloads.
    foreign: dict[Backend, Pod]

    @property
    def target(self) -> Target:
        return self.probes.target

    @property
    def workload_lookups(self) -> dict[Workload, Request]:
        workloads = (pod.workload for pod in self.own.values() if pod.workload.has_template)
        return {
            workload: queries.workload(self.target.namespace, workload.kind, workload.name) for workload in workloads
        }


def _mix(probes: BackendProbes) -> Mix | None:
    target = probes.target
    pods = {probe.backend: pod for probe in probes.all if (pod := target.pod(probe.backend))}
    if len({pod.workload for pod in pods.values()}) < 2:
        return None
    verifying = bool(bundles(target))
    good = {probe.backend for probe, served in probes.served if served.covers(target.name) or not verifying}
    bad = {probe.backend for probe in probes.all if probe.certificate or probe.state in _NO_SERVER} - good
    ours = {pods[backend].workload for backend in good if backend in pods}
    own = {backend: pod for backend, pod in pods.items() if pod.workload in ours}
    # A canary differs from its application only in transient labels. If it fails, the fault is not the Service's.
    alike = [_stable(pod.labels) for pod in own.values()]
    others = {backend: pod for backend, pod in pods.items() if backend in bad and pod.workload not in ours}
    named = any(key in labels for labels in alike for key in _IDENTITY)
    foreign = {backend: pod for backend, pod in others.items() if not (named and _stable(pod.labels) in alike)}
    if not own and len({queries.show_labels(_stable(pod.labels)) for pod in foreign.values()}) < 2:
        return None
    return Mix(probes, own, foreign) if foreign else None


@derived
def mixes(cluster: Cluster) -> dict[Target, Mix]:
    return {probes.target: mix for probes in backend_probes(cluster) if (mix := _mix(probes))}


def applications(target: Target) -> list[str]:
    pods = filter(None, map(target.pod, target.backends))
    return sorted({name for pod in pods if (name := pod.labels.get(_IDENTITY[0]))})


def _lasting_labels(cluster: Cluster, mix: Mix) -> dict[str, str]:
    """Those that each of its own pods has, and that its replacement will have."""
    sets = [_stable(pod.labels) for pod in mix.own.values()]
    fixed = []
    for request in mix.workload_lookups.values():
        spec = (queries.answer(cluster, request).get("object") or {}).get("spec", {})
        sets.append(spec.get("template", {}).get("metadata", {}).get("labels") or {})
        fixed.append(spec.get("selector", {}).get("matchLabels") or {})
    shared = {key: value for key, value in sets[0].items() if all(other.get(key) == value for other in sets)}
    # A workload's selector cannot change, so any label in it lasts. Of the others, only the well-known are safe.
    keys = [*_IDENTITY, *sorted(key for key in shared if fixed and all(key in labels for labels in fixed))]
    return {key: shared[key] for key in keys if key in shared}


def narrowed(cluster: Cluster, mix: Mix) -> dict[str, str] | None:
    """The selector with few labels added, such that it keeps its own pods and no foreign one."""
    if not mix.own:
        return None
    candidates, added, left = _lasting_labels(cluster, mix), {}, list(mix.foreign.values())
    while left:
        kept = {key: [pod for pod in left if pod.labels.get(key) == value] for key, value in candidates.items()}
        best = min(kept, key=lambda key: len(kept[key]), default=None)
        if best is None or len(kept[best]) == len(left):
            return None
        added[best], left = candidates[best], kept[best]
    return {**mix.target.selector, **added}


def unclear(cluster: Cluster, mix: Mix) -> str | None:
    """Why the certificates do not settle which pods belong behind the Service."""
    target = mix.target
    if not mix.own:
        return f"no pod serves a certificate for {target.name}"
    if not bundles(target):
        return "its APIService skips TLS verification, so no certificate says which pods are its own"
    if undecided := [backend for backend in target.backends if backend not in mix.own and backend not in mix.foreign]:
        return f"it is not clear what {undecided[0]} is"
    vouched = {
        mix.own[probe.backend].workload
        for probe, served in mix.probes.served
        if probe.backend in mix.own and served.covers(target.name)
        if any(is_trusted(cluster, probe, served, bundle) for bundle in bundles(target))
    }
    if doubtful := [pod.workload for pod in mix.own.values() if pod.workload not in vouched]:
        return f"no caBundle vouches for the certificate of {doubtful[0]}"
    for port in target.spec["ports"]:
        number = port.get("targetPort", port["port"])
        if port is not target.port and not _served_alike(number, mix):
            return f"the other pods may be needed behind port {port['port']} of this Service"
    for workload, request in mix.workload_lookups.items():
        if not queries.answer(cluster, request).get("object"):
            return f"{workload} could not be read, so it is not known which of its labels last"
    return None


def _served_alike(port: int | str, mix: Mix) -> bool:
    """Whether its own pods declare this port, or else the foreign ones do not either."""
    return any(port in pod.ports for pod in mix.own.values()) or not any(
        port in pod.ports for pod in mix.foreign.values()
    )


def collect(cluster: Cluster) -> Iterator[Request]:
    yield from LISTINGS
    yield queries.AUTHENTICATION
    for probes in backend_probes(cluster):
        target = probes.target
        yield from target.lookups
        yield from (queries.discovery(caller.discovery) for caller in target.callers if caller.discovery)
        yield from target.pod_lookups
        yield from (path.request for path in (*probes.paths, *probes.cluster_ip_paths))
        yield from probes.second_look
        yield from verifications(probes)
        if bundles(target):
            yield from _sources(cluster, probes)
    for mix in mixes(cluster).values():
        yield from mix.workload_lookups.values()


def _sources(cluster: Cluster, probes: BackendProbes) -> Iterator[Request]:
    """The Secrets that each pod mounts, and the workload of a pod that is behind its Secret."""
    target, mix = probes.target, mixes(cluster).get(probes.target)
    for probe, served in probes.served:
        if (pod := target.pod(probe.backend)) and not (mix and probe.backend in mix.foreign):
            yield from secret_lookups(target, probe.backend)
            secret = source(cluster, target, probe.backend, served)
            if secret and secret.leaf != served and pod.workload.has_template:
                yield queries.workload(target.namespace, pod.workload.kind, pod.workload.name)
