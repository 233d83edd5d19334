"""Where backends are looked at from, and how each API server would route a call."""

from __future__ import annotations

from ...module_utils._errors import InputError
from ...module_utils._mask_rules import MASK
from .._address import Address
from .._cluster.cluster import Cluster, derived
from .._cluster.node import Node
from .._formats.proxy_variables import choose_proxy

# Go tries these in this order.
_SPELLINGS = ("HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy")


@derived
def api_server_nodes(cluster: Cluster) -> list[Node]:
    return [node for node in cluster.control_plane if node.api_server_flags]


@derived
def dialling_nodes(cluster: Cluster) -> list[Node]:
    """Those whose own route is their API server's. With an egress selector, calls go through a tunnel."""
    return [node for node in api_server_nodes(cluster) if "egress-selector-config-file" not in node.api_server_flags]


def dials_endpoints(node: Node) -> bool:
    """Whether its API server picks an endpoint itself, and so does without the cluster IP."""
    return node.api_server_flags.get("enable-aggregator-routing", "false").lower() in ("true", "t", "1")


def environment(node: Node) -> dict[str, str]:
    """The API server's proxy variables, as running or else as written."""
    process = node.process("apiserver")
    found = (
        process["env"] if process else node.manifests[node.api_server_manifest].env if node.api_server_manifest else {}
    )
    return {name: found[name] for name in _SPELLINGS if found.get(name)}


def proxied(node: Node, address: Address) -> bool | None:
    """Whether its API server sends this address to a proxy. None if a part of NO_PROXY was masked."""
    variables = environment(node)
    try:
        if not choose_proxy(address, "", variables):
            return False
    except InputError:
        pass  # The proxy's own address is masked, or odd, and this address is not exempt from it.
    return None if MASK in (variables.get("NO_PROXY") or variables.get("no_proxy", "")) else True


def is_managed(cluster: Cluster) -> bool:
    """No Node is a control-plane node, as on AKS, EKS and GKE."""
    return not cluster.control_plane and not cluster.api_servers and cluster.items("nodes") is not None
