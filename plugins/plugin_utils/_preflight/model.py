"""The topology that preflight is asked about, and what it found on the network."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .._address import Address, as_ip, parse_server
from .._topology.model import CONTROL_PLANE

Reading = dict[str, Any]

# Those that verify does not have. Each is described in docs/preflight.md.
RULE_IDS = (
    "address-in-use",
    "address-not-local",
    "api-server-unreachable",
    "backend-missing",
    "endpoint-outside-only",
    "endpoint-unreachable",
    "endpoint-wrong-server",
    "listener-left",
    "no-hairpin",
    "outside-address-missing",
    "outside-address-unreachable",
    "port-in-use",
    "range-overlap",
    "route-unchecked",
)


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
    # The host that Ansible dials.
    ssh: str | None = None


@dataclass(frozen=True)
class Proposal:
    """The plan, as plain JSON. The fields are explained in _topology/model.py."""

    installer: str | None
    endpoint: str | None
    source: str
    balanced: bool
    provider: str | None
    pinned_address: str | None
    api_port: int
    external: list[str]
    owner: dict[str, Any] | None
    ranges: list[dict[str, str]]
    problems: list[dict[str, str]]
    machines: dict[str, Machine]
    # The inventory gives no roles, so every host stands as a control-plane node until its files say otherwise.
    tentative: bool
    patience: int

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Proposal:
        return cls(**{**data, "machines": {name: Machine(**one) for name, one in data["machines"].items()}})


@dataclass
class Site:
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
    def nodes(self) -> dict[str, Reading]:
        return {host: found for host, found in self.hosts.items() if "addresses" in found}

    @cached_property
    def running(self) -> bool:
        return any("api" in found for found in self.nodes.values())

    @cached_property
    def control_plane(self) -> list[str]:
        """Including the hosts that could not be examined."""
        if self.proposal.tentative:
            return [host for host, found in self.nodes.items() if "api" in found]
        return [host for host, machine in self.proposal.machines.items() if machine.role == CONTROL_PLANE]

    def api(self, host: str) -> Address | None:
        """A running API server's own flags win over the plan."""
        live = self.nodes.get(host, {}).get("api")
        if live and as_ip(live["address"] or ""):
            return Address(str(as_ip(live["address"])), live["port"])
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
        """What nodes dial to try the endpoint. None where it is a proxy that the installer puts on each node."""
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
