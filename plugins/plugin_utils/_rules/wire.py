"""A right address that does not work from where its client stands."""

from __future__ import annotations

from collections.abc import Iterator

from .._address import Address
from .._cluster.cluster import Cluster
from .._cluster.copies import Copy, copies
from .._cluster.explained import certificates_explain
from .._cluster.intent import intent
from .._cluster.targets import misplaced
from .._cluster.wire import Reach, State
from ._model import ERROR, UNKNOWN, Finding, Layer, Path, rule

_FAULTS = {
    State.UNCHECKED: ("path-unchecked", "Run again. If it stays, raise apiwire_timeout."),
    State.UNRESOLVED: ("name-unresolved", "Add the name to DNS, or to /etc/hosts on these nodes."),
    State.NO_ROUTE: ("endpoint-no-route", "Check the routes and firewalls between these nodes and that address."),
    State.REFUSED: ("endpoint-refused", "Start what should listen there, or correct the port."),
    State.TIMEOUT: ("endpoint-timeout", "Check the firewalls on the way, and the load balancer's backends."),
    State.NO_TLS: ("endpoint-no-tls", "Check that the load balancer passes TCP through, and has a live backend."),
    State.OTHER_CA: ("endpoint-other-ca", "Point the name or the load balancer at this cluster's API servers."),
    State.EXPIRED: ("endpoint-certificate", "Renew the API server's certificate."),
    State.WRONG_NAME: ("endpoint-certificate", "Add the name to the API server's certificate."),
    State.UNHEALTHY: ("endpoint-unhealthy", "Read the logs of the API servers and of etcd."),
    State.UNAUTHORIZED: ("client-unauthorized", "Renew or replace this client's certificate."),
}


def _diagnose(cluster: Cluster, host: str, address: Address, reach: Reach, copy: Copy | None) -> Finding:
    name, fix = _FAULTS[reach.state]
    subject = copy.subject if copy and reach.state is State.UNAUTHORIZED else str(address)
    severity = ERROR if reach.checked else UNKNOWN
    return Finding(name, severity, subject, f"{reach.worst.why}.", fix, [host], found=address.url)


@rule(Layer.WIRE, *dict.fromkeys(name for name, _ in _FAULTS.values()))
def paths_work(cluster: Cluster) -> Iterator[Finding | Path]:
    for copy in copies(cluster):
        if copy.address is None:
            continue
        if not copy.hosts:
            yield Path(copy.client, None, copy.address.url, State.UNCHECKED.value)
        for host in copy.hosts:
            reach, stale = (
                cluster.reach(host, copy.address, copy.credential, copy.server_name),
                copy in misplaced(cluster),
            )
            backends = sorted({attempt.backend for attempt in reach.attempts if attempt.backend})
            yield Path(
                copy.client, host, copy.address.url, "stale" if stale and reach.works else reach.state.value, backends
            )
            # A stale copy has a finding of its own.
            if not reach.works and not stale and not certificates_explain(cluster, host, copy.address, reach, copy):
                yield _diagnose(cluster, host, copy.address, reach, copy)
    # The endpoint must work even while no copy holds it.
    if endpoint := intent(cluster).endpoint:
        for host in cluster.nodes:
            reach = cluster.reach(host, endpoint)
            if not reach.works and not certificates_explain(cluster, host, endpoint, reach, None):
                yield _diagnose(cluster, host, endpoint, reach, None)
