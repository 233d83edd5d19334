"""Whether the kops command can reach its own cluster. From 1.31 it derives the address and ignores the kubeconfig."""

from __future__ import annotations

from collections.abc import Iterator

from .._certificates.x509 import read_certificates, trusted
from .._cluster.cluster import Cluster
from .._rounds import CONTROLLER
from .._topology.owner import KOPS_PLACEHOLDER, bridge
from ._model import UNKNOWN, WARNING, Finding, Layer, OutOfScope, Path, rule


def _why_not(cluster: Cluster, address: str, any_certificate: bool) -> str | None:
    found = cluster.reading(CONTROLLER, f"kops {address}") or {"error": "it was not tried"}
    if "error" in found:
        return str(found["error"])
    if KOPS_PLACEHOLDER in found["addresses"]:
        return f"it still resolves to kops's DNS placeholder, {KOPS_PLACEHOLDER}"
    attempt = found["attempts"][0]
    if "certificate" not in attempt:
        return f"it fails: {attempt['detail']}"
    operator = (cluster.reading(CONTROLLER, "operator") or {}).get("authority")
    authority = cluster.authority or (read_certificates(operator, "apiwire_kubeconfig") if operator else ())
    served = read_certificates(attempt["certificate"], address)[0]
    if authority and not any_certificate and not trusted(served, authority, cluster.intermediates):
        return "it leads to a server that is not of this cluster"
    return None


@rule(Layer.WIRE, "installer-address")
def kops_reaches_its_cluster(cluster: Cluster) -> Iterator[Finding | Path | OutOfScope]:
    declared = cluster.context.declared
    if cluster.installer != "kops":
        return
    if not declared.owner:
        yield OutOfScope("the address that kops dials", "apiwire_kops_manifest is not set.")
        return
    dials = declared.owner["dials"]
    if error := (cluster.reading(CONTROLLER, f"kops {dials}") or {}).get("error"):
        yield Finding(
            "installer-address", UNKNOWN, dials, f"It could not be tried: {error}", "Correct that, and run again."
        )
        return
    # A load balancer may present a certificate of the cloud's own.
    why = _why_not(cluster, dials, any_certificate=declared.owner["asks_cloud"])
    yield Path("kops", None, f"https://{dials}", "unreachable" if why else "ok")
    if not why:
        return
    route = cluster.reading(CONTROLLER, "operator route") or {}
    outside = (f"https://{one}" for one in declared.external_endpoints if not _why_not(cluster, one, False))
    works, proxy = (route["server"], route["proxy"]) if route.get("works") else (next(outside, None), None)
    cause, fix = bridge("kops", declared.owner, why, works, proxy)
    yield Finding("installer-address", WARNING, dials, cause, fix, expected=works, found=f"https://{dials}")
