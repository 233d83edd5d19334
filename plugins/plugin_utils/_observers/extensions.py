"""Webhooks and aggregated APIs. A cluster that has none is asked nothing after the first round."""

from __future__ import annotations

from collections.abc import Iterator

from .._cluster.cluster import Cluster
from .._cluster.wants import Want
from .._extensions import asks
from .._extensions.callers import LISTINGS
from .._extensions.selection import mixes
from .._extensions.sightings import Sightings, sightings
from .._extensions.trust import bundles, secret_lookups, source, verifications


def wants(cluster: Cluster) -> Iterator[Want]:
    yield from LISTINGS
    yield asks.AUTHENTICATION
    for seen in sightings(cluster):
        target = seen.target
        yield from target.lookups
        yield from (asks.discovery(caller.discovery) for caller in target.callers if caller.discovery)
        yield from target.pod_lookups
        yield from (want for _, _, want in (*seen.probes, *seen.cluster_ip_probes))
        yield from seen.second_look
        yield from verifications(seen)
        if bundles(target):
            yield from _sources(cluster, seen)
    for mix in mixes(cluster).values():
        yield from mix.workload_lookups.values()


def _sources(cluster: Cluster, seen: Sightings) -> Iterator[Want]:
    """The Secrets that each pod mounts, and the workload of a pod that is behind its Secret."""
    target, mix = seen.target, mixes(cluster).get(seen.target)
    for one, served in seen.served:
        if (pod := target.pod(one.backend)) and not (mix and one.backend in mix.strangers):
            yield from secret_lookups(target, one.backend)
            secret = source(cluster, target, one.backend, served)
            if secret and secret.leaf != served and pod.workload.has_template:
                yield asks.workload(target.namespace, pod.workload.kind, pod.workload.name)
