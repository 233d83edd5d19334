"""Turn the play's variables into the topology to try."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from ...module_utils._errors import InputError
from .._address import canonical_host, is_loopback
from .._plan.hostvars import kubespray_view
from .._plan.plan import Topology, read_topology
from .._topology import fields
from .._topology.declared import owner_as_json
from .._topology.model import CONTROL_PLANE, Node
from .._topology.sources import CLUSTER_VARIABLES
from .._values import VariableError, lookup
from .model import Machine, Proposal


def _play_variables(variables: Mapping[str, Any]) -> dict[str, Any]:
    """The cluster-wide settings that come from the play or the role's parameters, and so are not in `hostvars`."""
    own, found = variables["hostvars"][variables["inventory_hostname"]], {}
    for name in filter(variables.__contains__, CLUSTER_VARIABLES):
        value = lookup(variables, name, verbatim=True) if name not in own else None
        # The plan explains a value that the inventory holds and that cannot be evaluated.
        with contextlib.suppress(VariableError):
            value = lookup(variables, name, verbatim=True)
            if name in own and value == lookup(own, name, verbatim=True):
                continue
        if value is not None:
            found[name] = value
    return found


def _ssh_host(name: str, hostvars: Any) -> str | None:
    with contextlib.suppress(InputError):
        host = canonical_host(fields.text(hostvars[name], "ansible_host", name)) if name in hostvars else None
        return None if host is None or is_loopback(host) else host
    return None


def _machine(name: str, node: Node, topology: Topology, hostvars: Any) -> Machine:
    return Machine(
        role=node.role,
        api=str(node.api) if node.api else None,
        access=str(node.access) if node.access else None,
        bind=node.bind,
        address_variable=node.address_variable,
        proxy_port=node.proxy_port,
        names=topology.names(node),
        ssh=_ssh_host(name, hostvars) if node.role == CONTROL_PLANE else None,
    )


def _is_tunnel(topology: Topology) -> bool:
    """A loopback address other than localhost's own leads to one shared load balancer."""
    endpoint = topology.endpoint
    return endpoint is not None and endpoint.is_loopback and endpoint.host not in ("localhost", "127.0.0.1", "::1")


def propose(variables: Mapping[str, Any], patience: int) -> Proposal:
    hostvars, groups = kubespray_view(variables["hostvars"]), variables["groups"]
    overrides = _play_variables(variables)
    topology = read_topology(hostvars, groups, overrides=overrides)
    tentative = (
        not topology.layout.nodes
        and bool(groups.get("all"))
        and not topology.context.problems.has("variable-unreadable")
    )
    if tentative:
        topology = read_topology(hostvars, groups, overrides={**overrides, "apiwire_role": CONTROL_PLANE})
    cluster = topology.cluster
    return Proposal(
        installer=topology.context.installer,
        endpoint=str(topology.endpoint) if topology.endpoint else None,
        source=cluster.endpoint.source if cluster.endpoint else "the first control-plane node's address",
        balanced=topology.balancer is not None or _is_tunnel(topology),
        provider=cluster.provider,
        pinned_address=cluster.pinned_address,
        api_port=cluster.api_port,
        external=[str(address) for address in cluster.external_endpoints],
        owner=owner_as_json(cluster.owner),
        ranges=[vars(one) for one in topology.layout.ranges],
        problems=topology.context.problems.as_list(),
        machines={name: _machine(name, node, topology, hostvars) for name, node in topology.layout.nodes.items()},
        tentative=tentative,
        patience=patience,
    )
