"""Whether each external address leads to this cluster, and whether the installer's own command can reach it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..._base.address import Address, parse_server
from ..._base.rounds import CONTROLLER
from ..._base.x509 import read_certificates, trusted
from ..._cluster.cluster import Cluster
from ..._cluster.intent import intent
from ..finding import ERROR, UNKNOWN, WARNING, Finding, OutOfScope, PathStatus, rule

_VARIABLE = "apiwire_external_endpoints"


@rule("external-endpoint-unreachable", "external-endpoint-certificate")
def external_addresses_answer(cluster: Cluster) -> Iterator[Finding | PathStatus]:
    for text in cluster.context.declared.external_endpoints:
        address, seen = parse_server(text), cluster.reading(CONTROLLER, f"external {text}")
        if seen is None or "error" in seen:
            yield PathStatus("outside", None, address.url, "unchecked")
            cause = f"It was not tried: {seen['error'] if seen else 'the CA to verify it with is not known'}."
            fix = "Correct that." if seen else "Run with the nodes in the inventory, or a kubeconfig that has the CA."
            yield Finding("external-endpoint-unreachable", UNKNOWN, text, cause, fix)
            continue
        yield PathStatus("outside", None, address.url, seen["step"] or "ok")
        if seen["step"] in ("certificate", "dates", "name"):
            yield from _wrong_certificate(cluster, address, seen)
        elif seen["step"]:
            # The controller may itself be inside, where such an address is not meant to work.
            yield Finding(
                "external-endpoint-unreachable",
                WARNING,
                text,
                f"The controller could not check this address: {seen['detail']}. That is no fault if it stands inside.",
                "Run from outside, or with a kubeconfig that has your proxy-url. If it fails there too, correct "
                "the public DNS record, the NAT rule or the firewall.",
            )


def _wrong_certificate(cluster: Cluster, address: Address, seen: dict[str, Any]) -> Iterator[Finding]:
    served = [certificate for node in cluster.control_plane if (certificate := cluster.served(node))]
    # The rules about certificates report these, with their repair.
    if seen["step"] == "name" and not all(certificate.covers(address.host) for certificate in served):
        return
    if seen["step"] == "dates" and not all(certificate.valid_at(cluster.now) for certificate in served):
        return
    if seen["step"] == "certificate":
        fix = "Point its DNS record or NAT rule at this cluster, and let TLS pass through to the API servers."
    else:
        fix = "Run `repair` with every control-plane node in the inventory, or have their owner reissue it."
    yield Finding("external-endpoint-certificate", ERROR, str(address), f"From outside: {seen['detail']}.", fix)


@rule("external-endpoint-in-use")
def nodes_use_no_external_address(cluster: Cluster) -> Iterator[Finding]:
    """Where a variable declares the endpoint, the plan reports the clash."""
    meant = intent(cluster)
    if not meant.declared and str(meant.endpoint) in cluster.context.declared.external_endpoints:
        yield Finding(
            "external-endpoint-in-use",
            WARNING,
            str(meant.endpoint),
            f"{_VARIABLE} lists this address, but {meant.source} gives it to the nodes as their endpoint.",
            "If the nodes are meant to connect to it, take it off the list. Otherwise move them: "
            + cluster.context.command("migrate", endpoint="INSIDE_ADDRESS"),
        )


def _why_not(cluster: Cluster, address: str, any_certificate: bool) -> str | None:
    installer = cluster.installed_by
    reading = cluster.reading(CONTROLLER, f"{installer.name} {address}") or {"error": "it was not tried"}
    if "error" in reading:
        return str(reading["error"])
    for placeholder in installer.dns_placeholders:
        if placeholder in reading["addresses"]:
            return f"it still resolves to {installer.name}'s DNS placeholder, {placeholder}"
    attempt = reading["attempts"][0]
    if "certificate" not in attempt:
        return f"it fails: {attempt['detail']}"
    operator = (cluster.reading(CONTROLLER, "operator") or {}).get("authority")
    authority = cluster.authority or (read_certificates(operator, "apiwire_kubeconfig") if operator else ())
    served = read_certificates(attempt["certificate"], address)[0]
    if authority and not any_certificate and not trusted(served, authority, cluster.intermediates):
        return "it leads to a server that is not of this cluster"
    return None


@rule("installer-address")
def installer_reaches_its_cluster(cluster: Cluster) -> Iterator[Finding | PathStatus | OutOfScope]:
    declared, installer = cluster.context.declared, cluster.installed_by
    if not installer.ignores_kubeconfig or not installer.explain_address:
        return
    if not declared.owner:
        yield OutOfScope(f"the address that {installer.name} connects to", f"{installer.markers[0]} is not set.")
        return
    address = declared.owner["dials"]
    if error := (cluster.reading(CONTROLLER, f"{installer.name} {address}") or {}).get("error"):
        yield Finding(
            "installer-address", UNKNOWN, address, f"It could not be tried: {error}", "Correct that, and run again."
        )
        return
    # A load balancer may present a certificate of the cloud's own.
    why = _why_not(cluster, address, any_certificate=declared.owner["asks_cloud"])
    yield PathStatus(installer.name, None, f"https://{address}", "unreachable" if why else "ok")
    if not why:
        return
    route = cluster.reading(CONTROLLER, "operator route") or {}
    external = (f"https://{other}" for other in declared.external_endpoints if not _why_not(cluster, other, False))
    works, proxy = (route["server"], route["proxy"]) if route.get("works") else (next(external, None), None)
    cause, fix = installer.explain_address(declared.owner, why, works, proxy)
    yield Finding("installer-address", WARNING, address, cause, fix, expected=works, found=f"https://{address}")
