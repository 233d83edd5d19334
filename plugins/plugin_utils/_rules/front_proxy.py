"""The front proxy: the API servers' flags, their client certificates, and the ConfigMap that aggregated APIs read."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from cryptography.x509.oid import ExtendedKeyUsageOID

from .._certificates.x509 import trusted
from .._cluster.cluster import Cluster
from .._cluster.coverage import absent_nodes
from .._cluster.pki import is_out_of_date
from .._extensions.callers import certificates_in, what_is_blocked
from .._extensions.front_proxy import (
    CA,
    NAMES,
    SUBJECT,
    aggregated,
    front_proxies,
    names_in_configmap,
    proxy_names,
    published,
    rejections,
)
from .._extensions.trust import allows
from .._extensions.vantage import is_managed
from .._steps.front_proxy import AllowNames
from ._extension_findings import fault, listed
from ._model import ERROR, WARNING, Finding, Layer, rule


def _blocked(cluster: Cluster) -> str:
    return what_is_blocked(aggregated(cluster)) or "No aggregated API would work, though there is none yet."


def _whose_flags(cluster: Cluster) -> str:
    if is_managed(cluster):
        return " The API server's flags are your provider's setting, so only the provider can change them."
    if cluster.installer == "kubespray":
        return " kubespray writes the flags again, from kube_kubeadm_apiserver_extra_args."
    return "" if cluster.control_plane else " To have them checked, run with an inventory of the control-plane nodes."


def _all_were_seen(cluster: Cluster) -> bool:
    """The ConfigMap is made from every API server's flags, so one that was not seen may make up for the others."""
    return not any(absent.control_plane for absent in absent_nodes(cluster))


def _flags(cluster: Cluster) -> Iterator[Finding]:
    severity = ERROR if aggregated(cluster) else WARNING
    for proxy in front_proxies(cluster):
        if proxy.missing:
            cause = f"These API servers lack {', '.join('--' + flag for flag in proxy.missing)}. {_blocked(cluster)}"
            subject, fix = proxy.node.api_server_manifest or "kube-apiserver", "Set the flags as kubeadm does."
            yield Finding("front-proxy-flags", severity, subject, cause, fix + _whose_flags(cluster), [proxy.node.name])
    data = published(cluster)
    if data is not None and not data.get(CA) and not any(CA in proxy.missing for proxy in front_proxies(cluster)):
        cause = f"It has no {CA}, which the API servers publish from their flag. {_blocked(cluster)}"
        yield Finding("front-proxy-flags", severity, SUBJECT, cause, f"Set --{CA}.{_whose_flags(cluster)}")


def _certificates(cluster: Cluster) -> Iterator[Finding]:
    proxies = [proxy for proxy in front_proxies(cluster) if proxy.chain]
    accepted = certificates_in((published(cluster) or {}).get(CA, ""))
    usual = Counter(frozenset(proxy.authority) for proxy in proxies).most_common(1)
    fix = "Give every control-plane node the same front-proxy CA, and run `kubeadm certs renew front-proxy-client`."
    for proxy in proxies:
        leaf, *above = proxy.chain
        severity, subject = ERROR, proxy.path
        if accepted and not trusted(leaf, accepted, above):
            cause = f"No CA in {SUBJECT} signed this certificate, so aggregated APIs reject it. {_blocked(cluster)}"
        elif not allows(leaf, ExtendedKeyUsageOID.CLIENT_AUTH):
            cause = f"This certificate is not for clients: its extended key usage lacks clientAuth. {_blocked(cluster)}"
        elif proxy.authority and not any(trusted(leaf, other.authority, above) for other in front_proxies(cluster)):
            severity = ERROR if _all_were_seen(cluster) else WARNING
            cause = f"No API server's --{CA} signed this certificate. It is rejected once {SUBJECT} is rebuilt."
        elif proxy.authority and usual[0][0] and usual[0][0].isdisjoint(proxy.authority):
            severity, subject = WARNING, proxy.node.api_server_flags[CA]
            cause = f"These nodes have another front-proxy CA than the rest. That works while {SUBJECT} holds both."
        else:
            continue
        yield Finding("front-proxy-certificate", severity, subject, cause, fix, [proxy.node.name])


def _about_names(cluster: Cluster, severity: str, cause: str, fix: str, **more: Any) -> Finding:
    remedies = [AllowNames()] if proxy_names(cluster) else []
    fix += _whose_flags(cluster)
    return Finding("front-proxy-allowed-names", severity, SUBJECT, cause, fix, remedies=remedies, opt_in=True, **more)


def _set_flag(cluster: Cluster) -> str:
    names = ",".join(proxy_names(cluster))
    return f"--{NAMES}={names}" if names else f"--{NAMES} to the common name of --proxy-client-cert-file"


def _names(cluster: Cluster) -> Iterator[Finding]:
    data, proxies = published(cluster), front_proxies(cluster)
    if not data or not data.get(CA):
        return
    text, fix = data.get(NAMES, ""), f"Set {_set_flag(cluster)} on every API server"
    names, rebuild = names_in_configmap(text), f"{fix}, then delete this ConfigMap: they build it again at once."
    shown = {"found": text[:200], "expected": json.dumps(proxy_names(cluster)) if proxy_names(cluster) else None}
    if names is None:
        cause = f"Its {NAMES} is not a JSON list of strings. API servers cannot update it, and aggregated APIs"
        yield _about_names(cluster, ERROR, f"{cause} cannot read it. {_blocked(cluster)}", rebuild, **shown)
    elif names and not any(names):
        cause = f"Its {NAMES} holds only an empty string, which unlike an empty list allows nobody."
        yield _about_names(cluster, ERROR, f"{cause} {_blocked(cluster)}", rebuild, **shown)
    elif hosts := [one.node.name for one in proxies if names and one.chain and one.chain[0].common_name not in names]:
        cause = f"Its {NAMES} lacks the name in these nodes' front-proxy client certificate. {_blocked(cluster)}"
        yield _about_names(cluster, ERROR, cause, f"{fix}.", hosts=hosts, **shown)
    elif "" in names:
        yield _about_names(
            cluster, WARNING, f"Its {NAMES} holds an empty string, which allows nobody.", rebuild, **shown
        )
    else:
        yield from _names_in_flags(cluster, f"{fix}.")


def _names_in_flags(cluster: Cluster, fix: str) -> Iterator[Finding]:
    """API servers add their names to the ConfigMap and never remove one, so it can hide a wrong flag for long."""
    flags = {proxy.node.name: proxy.names for proxy in front_proxies(cluster) if proxy.names is not None}
    union, wanted = {name for names in flags.values() for name in names}, set(proxy_names(cluster))
    if union and (hosts := [host for host, names in flags.items() if not wanted.issubset(names)]):
        omitted = listed(name for host in hosts for name in wanted.difference(flags[host]))
        cause = f"On these nodes --{NAMES} omits {omitted}."
        if wanted <= union or len(flags) < len(front_proxies(cluster)) or not _all_were_seen(cluster):
            yield _about_names(
                cluster, WARNING, f"{cause} That works only while another API server names it.", fix, hosts=hosts
            )
        else:
            cause += " Aggregated APIs reject it once the ConfigMap is rebuilt from the flags."
            yield _about_names(cluster, ERROR, cause, fix, hosts=hosts)


def _rejected(cluster: Cluster) -> Iterator[Finding]:
    """Servers that turn the front proxy away although all else agrees."""
    refusing = rejections(cluster)
    names = names_in_configmap((published(cluster) or {}).get(NAMES, ""))
    if published(cluster) and names == []:
        cause = (
            f"Its {NAMES} is empty. That is valid and allows any name, but the server behind "
            f"{listed(caller.subject for caller in refusing)} rejects the front proxy's certificate "
            f"({listed(refusing.values())}), as one does that takes an empty list to allow nobody. "
            f"{what_is_blocked(list(refusing))}"
        )
        fix = (
            f"Upgrade that server (KubeVirt CDI: to 1.21.0 or later), or set {_set_flag(cluster)} on every API server."
        )
        expected = json.dumps(proxy_names(cluster)) if proxy_names(cluster) else None
        yield _about_names(cluster, ERROR, cause, fix, found="[]", expected=expected)
        return
    for caller, how in refusing.items():
        cause = f"Its server rejects the front proxy's certificate ({how})."
        fix = f"Restart that server, so that it reads {SUBJECT} again, and see its log."
        if not cluster.control_plane:
            fix += f" That must hold the CA and the name of the API server's client certificate.{_whose_flags(cluster)}"
        yield fault("apiservice-unavailable", caller.subject, [caller], cause, fix)


def _has_lapsed(cluster: Cluster) -> bool:
    """The rules for certificates report that, and it is cause enough for a rejection."""
    return any(is_out_of_date(cluster, proxy.chain[0]) for proxy in front_proxies(cluster) if proxy.chain)


@rule(Layer.EXTENSION, "front-proxy-flags", "front-proxy-certificate", "front-proxy-allowed-names")
def front_proxy_is_accepted(cluster: Cluster) -> Iterator[Finding]:
    findings = [*_flags(cluster), *_certificates(cluster), *_names(cluster)]
    yield from findings
    explained = any(finding.severity == ERROR for finding in findings)
    if rejections(cluster) and not explained and not _has_lapsed(cluster):
        yield from _rejected(cluster)
