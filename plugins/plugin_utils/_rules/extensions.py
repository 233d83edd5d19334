"""The API server's paths to webhooks and aggregated APIs."""

from __future__ import annotations

from collections.abc import Iterator

from .._cluster.cluster import Cluster
from .._extensions import asks
from .._extensions.front_proxy import rejections
from .._extensions.selection import mixes
from .._extensions.sightings import Sightings, sightings
from .._extensions.targets import Target
from .._extensions.vantage import dialling_nodes
from ._extension_certificates import certificate_faults
from ._extension_findings import fault, listed, unread
from ._extension_routes import connection_faults, proxy_faults, unchecked
from ._extension_services import missing_service, mixed_pods, service_faults, several_applications
from ._model import ERROR, UNKNOWN, WARNING, Finding, Layer, OutOfScope, Path, rule

_IDS = (
    "extension-service",
    "extension-selector",
    "extension-port",
    "extension-route",
    "extension-no-proxy",
    "extension-certificate",
    "extension-stale-certificate",
    "extension-ca-bundle",
    "extension-unchecked",
    "apiservice-orphaned",
    "apiservice-unavailable",
)


def _diagnose(cluster: Cluster, seen: Sightings) -> Iterator[Finding]:
    target = seen.target
    for want in (*target.lookups, *target.pod_lookups):
        yield from unread(cluster, want)
    if not target.was_read:
        return
    if not target.address:
        yield unchecked(target, "Its host is neither a DNS name nor an IP address.")
        return
    if target.reference and not target.service:
        yield from missing_service(target)
        return
    if not target.is_outside:
        yield from service_faults(cluster, target)
        yield from proxy_faults(cluster, target)
    if mix := mixes(cluster).get(target):
        yield mixed_pods(cluster, mix)
    else:
        yield from several_applications(target)
    if seen.probes and not seen.all:
        yield unchecked(target, "Its pods were all replaced while they were being checked.")
    own = [one for one in seen.all if not (mix and one.backend in mix.strangers)]
    yield from connection_faults(cluster, seen, own)
    yield from certificate_faults(cluster, seen, own)


def _failed_calls(cluster: Cluster, target: Target) -> Iterator[Finding]:
    """A real call that fails for none of the causes that were found. Available=True proves nothing."""
    for caller in target.callers:
        want = asks.discovery(caller.discovery) if caller.discovery else None
        call = asks.answer(cluster, want) if want else {}
        if not want or "error" not in call or caller in rejections(cluster):
            continue
        if call["status"] in (0, 403, 429) and not caller.unavailable:
            yield from unread(cluster, want)
            continue
        said = caller.unavailable or " ".join(call.get("body", "").split())[:400]
        if call.get("body", "").startswith("{") and not caller.unavailable:
            said = call["error"].partition(": ")[2]
        cause = f"GET {caller.discovery} fails" + (f" with HTTP {call['status']}" if call["status"] else "")
        fix = f"See the log of the server behind {target.subject}, and the way to it from the API server."
        yield fault("apiservice-unavailable", caller.subject, [caller], f"{cause}: {said.rstrip('.')}.", fix)


def _left_out(cluster: Cluster, seen: Sightings) -> Iterator[OutOfScope]:
    target = seen.target
    if target.is_outside:
        if proxied := [node.name for node in dialling_nodes(cluster) if node not in seen.nodes]:
            yield OutOfScope(target.subject, "These API servers call it through their HTTPS_PROXY.", proxied)
        elif not seen.nodes:
            yield OutOfScope(target.subject, "It is outside the cluster, and only the API server's host can show it.")
    elif not seen.nodes:
        if seen.probes:
            reason = "A port-forward shows each pod's certificate, but not the API server's own route to the pod."
            yield OutOfScope("the API server's route to webhooks and aggregated APIs", reason)
        if others := [backend for backend in target.backends if not backend.pod]:
            yield OutOfScope(target.subject, f"No port-forward reaches an endpoint that is no pod: {listed(others)}.")


def _paths(cluster: Cluster, seen: Sightings, findings: list[Finding]) -> Iterator[Path]:
    target = seen.target
    refused = any(caller in rejections(cluster) for caller in target.callers)
    hosts: list[str | None] = [node.name for node in seen.nodes]
    for host in hosts or [None] * bool(seen.probes):
        here = [one for one in findings if not one.hosts or host in one.hosts]
        errors = [one.rule for one in here if one.severity == ERROR] + ["front-proxy"] * refused
        met = [str(one.backend) for one in seen.all if one.host == host and one.certificate]
        checked = met and not any(one.severity == UNKNOWN for one in here)
        status = errors[0].removeprefix("extension-") if errors else "ok" if checked else "unchecked"
        server = target.address.url if target.address else target.subject
        yield Path("apiserver" if host else "port-forward", host, server, status, list(dict.fromkeys(met)))


@rule(Layer.EXTENSION, *_IDS)
def extensions_can_be_called(cluster: Cluster) -> Iterator[Finding | Path | OutOfScope]:
    for seen in sightings(cluster):
        if seen.target.is_api_server:
            continue  # The APIService that such a call ends at is checked as itself.
        findings = list(_diagnose(cluster, seen))
        if all(one.severity in (WARNING, UNKNOWN) for one in findings):
            findings += _failed_calls(cluster, seen.target)
        yield from findings
        yield from _paths(cluster, seen, findings)
        yield from _left_out(cluster, seen)
