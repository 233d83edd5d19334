"""The topology that preflight is given, and what it found on the network."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

from ....module_utils._errors import InputError
from ....module_utils._preflight import Network
from ..._base.address import Address, as_ip, canonical_host, is_loopback, parse_server
from ..._base.variables import VariableError, lookup
from ..._cluster.context import Context
from ..._cluster.path import NO_HANDSHAKE, Attempt, Kind, Path, Pinned, Reach
from ..._installers import fields
from ..._installers.installer import Installer
from ..._installers.model import CONTROL_PLANE, Node, Problem, Range, StoredOwner
from ..._installers.registry import CLUSTER_VARIABLES, installer_named
from ..._plan.hostvars import kubespray_view
from ..._plan.plan import Topology, read_topology

Reading = dict[str, Any]


@dataclass(frozen=True)
class Machine:
    """A planned node. Addresses are "host:port"."""

    role: str
    api: str | None = None
    access: str | None = None
    bind: str = ""
    address_variable: str | None = None
    proxy_port: int | None = None
    names: list[str] = field(default_factory=list)
    # The host that Ansible connects to.
    ssh: str | None = None


@dataclass(frozen=True)
class Proposal:
    """The plan, as plain JSON. The fields are explained in _installers/model.py."""

    installer: str | None
    endpoint: str | None
    source: str
    balanced: bool
    provider: str | None
    pinned_address: str | None
    api_port: int
    external: list[str]
    owner: StoredOwner | None
    ranges: list[Range]
    problems: list[Problem]
    machines: dict[str, Machine]
    # The inventory gives no roles, so every host stands as a control-plane node until its files say otherwise.
    tentative: bool
    patience: int

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Proposal:
        machines = {name: Machine(**machine) for name, machine in data["machines"].items()}
        return cls(**{**data, "machines": machines, "ranges": [Range(**planned) for planned in data["ranges"]]})


@dataclass
class Site:
    """What was found on the machines and between them."""

    context: Context
    proposal: Proposal
    # By host: its `network` reading.
    hosts: dict[str, Reading]
    # By control-plane host: the reply to the request for a listener.
    listeners: dict[str, Reading] = field(default_factory=dict)
    # By place and server: the last probe.
    probes: dict[str, dict[str, Reading]] = field(default_factory=dict)
    # By certificate: the hosts that serve it.
    owners: dict[str, set[str]] = field(default_factory=dict)
    # By place: the control-plane hosts that the endpoint led to from there.
    seen: dict[str, set[str]] = field(default_factory=dict)
    # The hosts that were tried as the only listener.
    alone: set[str] = field(default_factory=set)
    # By host: why its listener could not be removed, or None if it had ended too early.
    troubles: dict[str, str | None] = field(default_factory=dict)

    @cached_property
    def installer(self) -> Installer:
        return installer_named(self.proposal.installer)

    @cached_property
    def nodes(self) -> dict[str, Network]:
        """The hosts that could be examined."""
        return {host: cast(Network, reading) for host, reading in self.hosts.items() if "addresses" in reading}

    @cached_property
    def running(self) -> bool:
        return any("api" in node for node in self.nodes.values())

    @cached_property
    def control_plane(self) -> list[str]:
        """Including the hosts that could not be examined."""
        if self.proposal.tentative:
            return [host for host, node in self.nodes.items() if "api" in node]
        return [host for host, machine in self.proposal.machines.items() if machine.role == CONTROL_PLANE]

    def api(self, host: str) -> Address | None:
        """A running API server's own flags win over the plan."""
        live = self.nodes[host].get("api") if host in self.nodes else None
        if live and (ip := as_ip(live["address"] or "")):
            return Address(str(ip), live["port"])
        planned = self.proposal.machines[host].api
        return parse_server(planned) if planned else None

    def api_port(self, host: str) -> int:
        api = self.api(host)
        return api.port if api else self.proposal.api_port

    @property
    def awaits_installer(self) -> bool:
        """The endpoint cannot answer yet, because the installer is what brings it to life."""
        endpoint = self.proposal.endpoint
        shared = endpoint is not None and not parse_server(endpoint).is_loopback
        return shared and bool(self.proposal.provider) and not self.running

    @cached_property
    def endpoint(self) -> Address | None:
        """What nodes connect to, to try the endpoint. None where it is a proxy that the installer puts on each node."""
        proposal = self.proposal
        if not proposal.endpoint:
            return None
        endpoint = parse_server(proposal.endpoint)
        if endpoint.is_loopback and any(machine.proxy_port for machine in proposal.machines.values()):
            return None
        if proposal.pinned_address and not self.running:
            return Address(str(as_ip(proposal.pinned_address)), endpoint.port)
        return endpoint

    @property
    def answering(self) -> set[str]:
        """The control-plane hosts that had something listening throughout."""
        lapsed = {host for host, why in self.troubles.items() if why is None}
        return set().union(*self.owners.values()) - lapsed

    def reached(self, probe: Reading) -> set[str]:
        served = [*probe.get("seen", ()), *(attempt.get("certificate") for attempt in probe.get("attempts", ()))]
        return set().union(*(self.owners.get(certificate, ()) for certificate in served))

    def probe(self, place: str, server: Address) -> Reading:
        return self.probes.get(place, {}).get(str(server), {"error": "it was not tried"})

    def path(self, place: str, server: Address, targets: Collection[str]) -> Path:
        """One that should lead to the API server or the listener of one of `targets`."""
        pems = frozenset(pem for pem, hosts in self.owners.items() if not hosts.isdisjoint(targets))
        return Path(Kind.PLANNED, place, server, Pinned(pems))

    def reach(self, place: str, server: Address, targets: Collection[str] | None = None) -> Reach:
        """By default, any control-plane host is a right one to meet."""
        path = self.path(place, server, self.control_plane if targets is None else targets)
        return path.judge(self.probe(place, server))

    def failures(self, place: str, server: Address) -> list[Attempt]:
        """The connections that met no certificate at all."""
        return [attempt for attempt in self.reach(place, server).attempts if attempt.state in NO_HANDSHAKE]


def _play_variables(variables: Mapping[str, Any]) -> dict[str, Any]:
    """The cluster-wide settings that come from the play or the role's parameters, and so are not in `hostvars`."""
    own, settings = variables["hostvars"][variables["inventory_hostname"]], {}
    for name in filter(variables.__contains__, CLUSTER_VARIABLES):
        value = lookup(variables, name, verbatim=True) if name not in own else None
        # The plan explains a value that the inventory holds and that cannot be evaluated.
        with contextlib.suppress(VariableError):
            value = lookup(variables, name, verbatim=True)
            if name in own and value == lookup(own, name, verbatim=True):
                continue
        if value is not None:
            settings[name] = value
    return settings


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
        owner=cluster.owner.stored() if cluster.owner else None,
        ranges=list(topology.layout.ranges),
        problems=topology.context.problems.errors_first(),
        machines={name: _machine(name, node, topology, hostvars) for name, node in topology.layout.nodes.items()},
        tentative=tentative,
        patience=patience,
    )
