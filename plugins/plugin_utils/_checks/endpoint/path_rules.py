"""A right address that does not work from where its client stands."""

from __future__ import annotations

from collections.abc import Iterator

from ..._base.address import LOCALHOST, Address
from ..._cluster.cluster import Cluster, derived
from ..._cluster.copies import Copy, Use, copies
from ..._cluster.intent import intent
from ..._cluster.path import Attempt, PathKind, Reach, State
from ..._cluster.servers import SILENT, dead_addresses, down_servers, lost_addresses, sees_every_server, slow_servers
from ..._cluster.wiring import wrong_servers
from ..certificates import pki
from ..certificates.collect import lacking
from ..certificates.pki import distrusting
from ..finding import ERROR, Finding, OutOfScope, PathStatus, rule
from ..local_proxy.collect import stale_pins, unloaded_proxies, wrong_upstreams
from .diagnosis import IDS, PASS_THROUGH, diagnose


@derived
def _holders(cluster: Cluster) -> list[tuple[pki.Leaf, set[object]]]:
    return [
        (leaf, {leaf.certificate, cluster.served(cluster.nodes[leaf.host])}) for leaf in pki.serving(cluster).values()
    ]


def _certificate_explains(cluster: Cluster, host: str, name: str, attempt: Attempt, copy: Copy | None) -> bool:
    if attempt.state is State.UNAUTHORIZED:
        own = [
            leaf for leaf in pki.leaves(cluster)[host] if leaf.client and copy and leaf.client.path == copy.credential
        ]
        return any(pki.is_out_of_date(cluster, leaf.certificate) for leaf in own)
    if attempt.state not in (State.WRONG_NAME, State.EXPIRED):
        return False
    return any(
        attempt.certificate != leaf.certificate
        or (attempt.state is State.WRONG_NAME and leaf.host in lacking(cluster).get(name, ()))
        or (attempt.state is State.EXPIRED and pki.is_out_of_date(cluster, leaf.certificate))
        for leaf, known in _holders(cluster)
        if attempt.certificate in known
    )


def certificates_explain(cluster: Cluster, host: str, address: Address, reach: Reach, copy: Copy | None) -> bool:
    name = ((copy and copy.server_name) or address.host).lower()
    failed = [attempt for attempt in reach.attempts if attempt.state is not State.OK]
    return bool(failed) and all(_certificate_explains(cluster, host, name, attempt, copy) for attempt in failed)


@derived
def _misrouted(cluster: Cluster) -> set[tuple[str, int]]:
    """The hosts and ports of local proxies that have a finding of their own."""
    stale = [proxy for proxy, wrong in wrong_upstreams(cluster).items() if wrong.stale]
    return {(proxy.host, proxy.address.port) for proxy in (*stale, *unloaded_proxies(cluster))}


@derived
def _outage(cluster: Cluster) -> bool:
    servers = [node.name for node in cluster.control_plane if node.own_server]
    return bool(servers) and all(host in down_servers(cluster) for host in servers)


def _is_explained(cluster: Cluster, host: str, address: Address, reach: Reach) -> bool:
    """Whether another rule reports the cause."""
    if (host, address) in stale_pins(cluster) or certificates_explain(cluster, host, address, reach, None):
        return True
    if address.host in LOCALHOST and (host, address.port) in _misrouted(cluster):
        return True
    if address.host in lost_addresses(cluster).get(host, ()):
        return True
    if reach.state not in SILENT:
        return False
    if reach.is_late and not down_servers(cluster).keys().isdisjoint(slow_servers(cluster)):
        return True
    # A load balancer goes on trying an API server that has gone, at least for a while.
    if dead_addresses(cluster) and reach.sometimes_works:
        return True
    own = cluster.nodes[host].own_server
    if (
        host in down_servers(cluster)
        and own
        and (address == own or (address.host in LOCALHOST and address.port == own.port))
    ):
        return True
    leads_to = [address, *(Address(ip, address.port) for ip in reach.addresses[:1])]
    return _outage(cluster) or any(server in dead_addresses(cluster) for server in leads_to)


@derived
def _loses_certificates(cluster: Cluster) -> Address | None:
    """Where admin.conf is refused although an API server takes it: the only sign, with anonymous requests off."""
    api = cluster.snapshot.api
    node = cluster.nodes.get(api.get("via", ""))
    if not node or not (admin := node.clients.get("admin")) or api["identity"] != admin.path:
        return None
    probes = [probe for probe in node.probes.get(admin.address, []) if probe.get("credential") == admin.path]
    statuses = {attempt.get("status") for probe in probes for attempt in probe["attempts"]}
    others = {attempt.get("status") for probe in node.probes.get(admin.address, []) for attempt in probe["attempts"]}
    return admin.address if statuses == others == {401} and sees_every_server(cluster) else None


def _refusal(cluster: Cluster, copy: Copy, host: str, address: Address, reach: Reach) -> Iterator[Finding]:
    if reach.state is State.ANONYMOUS or address == _loses_certificates(cluster):
        cause = f"Client certificates sent to {address} do not reach the API server, so something on the way ends TLS."
        yield Finding("endpoint-ends-tls", ERROR, str(address), cause, PASS_THROUGH, [host], found=address.url)
    elif copy not in distrusting(cluster) and not certificates_explain(cluster, host, address, reach, copy):
        fix = "Renew or replace this client's certificate."
        yield Finding("client-unauthorized", ERROR, copy.subject, f"{reach.worst.why}.", fix, [host], found=address.url)


def _by_proxy_url(cluster: Cluster, copy: Copy) -> bool:
    client = cluster.nodes[copy.hosts[0]].clients.get(copy.client) if copy.use is Use.NODE and copy.hosts else None
    return bool(client and client.config.proxy_url)


@rule(*IDS, "client-unauthorized")
def paths_work(cluster: Cluster) -> Iterator[Finding | PathStatus | OutOfScope]:
    # The endpoint must work even while no copy holds it.
    endpoint = intent(cluster).endpoint
    judged: dict[tuple[str, Address, str | None], None] = {}
    for copy in copies(cluster):
        if copy.address is None:
            continue
        if not copy.hosts:
            yield PathStatus(copy.client, None, copy.address.url, State.UNCHECKED.value)
        if _by_proxy_url(cluster, copy):
            yield OutOfScope(
                f"the path of {copy.subject}", "It goes through its proxy-url.", copy.hosts, PathKind.NODES
            )
            continue
        if not copy.host_network:
            reason = "Its pods have no hostNetwork, and no probe ran in one."
            yield OutOfScope(f"the path of {copy.subject}", reason, kind=PathKind.NODES)
            continue
        stale = copy in wrong_servers(cluster)
        for host in copy.hosts:
            reach = cluster.reach(host, copy.address, copy.credential, copy.server_name)
            status = "stale" if stale else State.OTHER_CA.value if copy in distrusting(cluster) else State.OK.value
            backends = sorted({attempt.backend for attempt in reach.attempts if attempt.backend})
            yield PathStatus(
                copy.client, host, copy.address.url, status if reach.works else reach.state.value, backends
            )
            # A stale copy has a finding of its own.
            if not stale:
                judged[host, copy.address, copy.server_name] = None
                if reach.state in (State.ANONYMOUS, State.UNAUTHORIZED):
                    yield from _refusal(cluster, copy, host, copy.address, reach)
    judged.update({(host, endpoint, None): None for host in cluster.nodes if endpoint})
    for host, address, name in judged:
        reach = cluster.reach(host, address, name=name)
        if not reach.works and not _is_explained(cluster, host, address, reach):
            yield diagnose(cluster, host, address, reach)
