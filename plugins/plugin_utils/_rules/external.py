"""Whether each outside address leads to this cluster, and is kept from the nodes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .._address import Address, parse_server
from .._cluster.cluster import Cluster
from .._cluster.intent import intent
from .._rounds import CONTROLLER
from ._model import ERROR, UNKNOWN, WARNING, Finding, Layer, Path, rule

_VARIABLE = "apiwire_external_endpoints"


@rule(Layer.WIRE, "external-endpoint-unreachable", "external-endpoint-certificate")
def outside_addresses_answer(cluster: Cluster) -> Iterator[Finding | Path]:
    for text in cluster.context.declared.external_endpoints:
        address, seen = parse_server(text), cluster.reading(CONTROLLER, f"external {text}")
        if seen is None or "error" in seen:
            yield Path("outside", None, address.url, "unchecked")
            cause = f"It was not dialled: {seen['error'] if seen else 'the CA to hold it to is not known'}."
            fix = "Correct that." if seen else "Run with the nodes in the inventory, or a kubeconfig that has the CA."
            yield Finding("external-endpoint-unreachable", UNKNOWN, text, cause, fix)
            continue
        yield Path("outside", None, address.url, seen["step"] or "ok")
        if seen["step"] in ("certificate", "dates", "name"):
            yield from _wrong_certificate(cluster, address, seen)
        elif seen["step"]:
            # The controller may itself be inside, where such an address is not meant to work.
            yield Finding(
                "external-endpoint-unreachable",
                WARNING,
                text,
                f"The controller could not check this address: {seen['detail']}. That is no fault if it stands inside.",
                "Run from outside, or with a kubeconfig that has your proxy-url. If it fails there too, mend the "
                "public DNS record, the NAT rule or the firewall.",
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


@rule(Layer.ENDPOINT, "external-endpoint-in-use")
def nodes_stay_inside(cluster: Cluster) -> Iterator[Finding]:
    """Where a variable declares the endpoint, the plan reports the clash."""
    meant = intent(cluster)
    if not meant.declared and str(meant.endpoint) in cluster.context.declared.external_endpoints:
        yield Finding(
            "external-endpoint-in-use",
            WARNING,
            str(meant.endpoint),
            f"{_VARIABLE} lists this address, but {meant.source} gives it to the nodes as their endpoint.",
            "If the nodes are meant to dial it, take it off the list. Otherwise move them: "
            + cluster.context.command("migrate", endpoint="INSIDE_ADDRESS"),
        )
