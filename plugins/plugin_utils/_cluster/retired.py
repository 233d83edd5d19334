"""The names of `apiwire_retire_sans`: where they remain, and who still uses them."""

from __future__ import annotations

import contextlib
import ipaddress
from collections.abc import Iterator

from ...module_utils._errors import InputError
from .._address import covers, split_address
from .._rounds import CONTROLLER
from .cluster import Cluster, derived
from .copies import Use, copies, unreadable_copies
from .coverage import missing_word
from .intent import intent
from .names import canonical_names, declared_names, kubeadm_configs, retired_names
from .node import Node
from .pki import serving
from .servers import issuers
from .targets import misplaced

RETIRED = "certificate-name-retired"
_SERVICE = ("kubernetes", "kubernetes.default", "kubernetes.default.svc")


@derived
def leftovers(cluster: Cluster) -> dict[str, list[str]]:
    """By name, the hosts whose certificate has it. The list is empty for a name that only certSANs still has."""
    listed = {name for _, config in kubeadm_configs(cluster) for name in canonical_names(config.cert_sans)}
    found = {
        name: [host for host, leaf in serving(cluster).items() if name in leaf.certificate.names]
        for name in retired_names(cluster)
    }
    return {name: hosts for name, hosts in found.items() if hosts or name in listed}


def built_in_names(cluster: Cluster, node: Node) -> list[str]:
    """Those of the `kubernetes` Service."""
    domain = (cluster.kubeadm and cluster.kubeadm.dns_domain) or "cluster.local"
    names = [*_SERVICE, f"{_SERVICE[-1]}.{domain}"]
    for network in node.api_server_flags.get("service-cluster-ip-range", "").split(",")[:1]:
        with contextlib.suppress(ValueError, IndexError):
            names.append(str(ipaddress.ip_network(network.strip(), strict=False)[1]))
    return names


def _built_in(cluster: Cluster, node: Node) -> Iterator[tuple[str, str]]:
    yield from ((name, "pods dial it, as the `kubernetes` Service") for name in built_in_names(cluster, node))
    for url, host in issuers(node).items():
        yield host, f"--service-account-issuer is {url}, where outsiders fetch the keys that verify tokens"
    if node.advertised:
        yield node.advertised.host, f"the API server on {node.name} advertises it"


def _in_memory(node: Node) -> Iterator[tuple[str, str]]:
    for server in ((node.process("kube-proxy") or {}).get("metrics") or {}).get("requests", {}):
        with contextlib.suppress(InputError):
            yield split_address(server)[0], f"the running kube-proxy on {node.name} dials it"


def _planned_away(cluster: Cluster) -> bool:
    """A real move drops a name on a second pass, once no client has it. Check mode has one pass, so it looks ahead."""
    return cluster.context.check_mode and cluster.context.job == "migrate"


def _users(cluster: Cluster) -> Iterator[tuple[str, str]]:
    if endpoint := intent(cluster).endpoint:
        yield endpoint.host, "it is the endpoint"
    yield from ((name, "the variables also ask for it") for name in declared_names(cluster))
    for copy in copies(cluster):
        address = misplaced(cluster).get(copy, copy.address) if _planned_away(cluster) else copy.address
        if address:
            where = f" on {copy.hosts[0]}" if copy.use in (Use.NODE, Use.JOIN) and copy.hosts else ""
            yield (copy.server_name or address.host).lower(), f"{copy.subject}{where} dials it"
    for node in cluster.nodes.values():
        yield from _built_in(cluster, node) if node.is_control_plane else ()
        yield from () if _planned_away(cluster) else _in_memory(node)
    if name := (cluster.reading(CONTROLLER, "operator") or {}).get("server_name"):
        yield name, "your own kubeconfig dials it"


@derived
def _used(cluster: Cluster) -> dict[str, str]:
    return dict(reversed(list(_users(cluster))))


@derived
def _doubt(cluster: Cluster) -> str | None:
    """Why some client's server is not known."""
    if gap := missing_word(cluster):
        return gap.replace("every node uses this value", "any node may dial it")
    for copy in unreadable_copies(cluster):
        return f"{copy.subject} cannot be read, and may dial it"
    for found in cluster.snapshot.objects.values():
        if "error" in found and not found.get("own_errors"):
            return f"{found['path'].partition('?')[0]} cannot be read, and may dial it"
    for node in cluster.nodes.values():
        for client, path in node.survey["kubeconfigs"].items():
            process = None if client == "kube-proxy" else node.process(client)
            if path in node.unreadable and client != "root":
                return f"{path} on {node.name} cannot be read, and may dial it"
            if process and process["started"] < node.files[path].get("changed", 0) - 1:
                return f"the {client} on {node.name} is older than {path}, and may still dial it. Restart it"
    return None


def still_used(cluster: Cluster, name: str) -> str | None:
    """Why a name must stay."""
    remaining = [set(leaf.certificate.names) - set(retired_names(cluster)) for leaf in serving(cluster).values()]
    for used, why in _used(cluster).items():
        if used == name:
            return why
        if covers([name], used) and not all(covers(names, used) for names in remaining):
            return f"it covers {used}, and {why}"
    return _doubt(cluster)
