"""Follow the first packet of a TCP connection through a firewall's chains.

A condition is True, False, or None where it is not understood or rests on something that is not known, such as a mark.
"""

from __future__ import annotations

import ipaddress
from typing import Iterable, Iterator, Mapping, NamedTuple, Optional, Sequence

Truth = Optional[bool]
# Chains that come before this priority see the destination as it was before DNAT.
DNAT_PRIORITY = -100
# The kernel's own limit.
_DEEPEST = 16


class Packet(NamedTuple):
    source: str | None
    destination: str
    port: int
    # An interface is "" where the packet has none, and None where it is not known.
    arrives_on: str | None
    leaves_on: str | None
    # Whether DNAT has changed its destination.
    translated: bool
    # Whether its destination is an address of this host.
    local: bool

    @property
    def version(self) -> int:
        return ipaddress.ip_address(self.destination).version


class Rule(NamedTuple):
    chain: str
    # Its line in iptables-save, or its handle in nftables. A policy has "".
    key: str
    matches: Truth
    # accept, drop, reject, return, jump or goto. With "" the packet goes on.
    verdict: str
    target: str = ""
    packets: int | None = None


class BaseChain(NamedTuple):
    # iptables, ip6tables, either with -legacy or -nft, or nft.
    tool: str
    # For nft, with its family first.
    table: str
    name: str
    priority: int
    policy: Rule
    # The rules of it and of every chain that it may jump to, each held against the packet.
    chains: Mapping[str, Sequence[Rule]]


class Stop(NamedTuple):
    """A rule that may end the packet's way."""

    rule: Rule
    # Its conditions hold, and so do those of the jumps to it.
    matches: bool
    # No earlier rule may have let the packet through.
    reached: bool


def all_of(conditions: Iterable[Truth]) -> Truth:
    values = set(conditions)
    if False in values:
        return False
    return None if None in values else True


def any_of(conditions: Iterable[Truth]) -> Truth:
    return negated(all_of(map(negated, conditions)))


def negated(condition: Truth) -> Truth:
    return None if condition is None else not condition


def in_network(address: str | None, network: str) -> Truth:
    try:
        return ipaddress.ip_address(address or "") in ipaddress.ip_network(network, strict=False)
    except ValueError:
        return None


def is_interface(interface: str | None, pattern: str, wildcard: str) -> Truth:
    if interface is None:
        return None
    return interface.startswith(pattern[:-1]) if pattern.endswith(wildcard) else interface == pattern


class _Walk:
    def __init__(self, base: BaseChain) -> None:
        self.base = base
        self.stops: list[Stop] = []
        self.may_be_accepted = False

    def chain(self, name: str, on_the_way: bool, reached: bool, depth: int = 0) -> bool:
        """Whether the packet surely meets its end in this chain, once it is there."""
        may_have_returned = False
        for rule in self.base.chains.get(name, ()) if depth < _DEEPEST else ():
            if rule.matches is False or not rule.verdict:
                continue
            matches, here = on_the_way and rule.matches is True, reached and not may_have_returned
            ends = rule.verdict != "return"
            if rule.verdict in ("jump", "goto"):
                ends = self.chain(rule.target, matches, here, depth + 1)
            elif rule.verdict == "accept":
                self.may_be_accepted = True
            elif ends:
                self.stops.append(Stop(rule, matches, here and not self.may_be_accepted))
            returns = not ends and rule.verdict in ("return", "goto")
            if rule.matches and (ends or returns):
                return ends and not may_have_returned
            may_have_returned = may_have_returned or returns
        return False


def stops(base: BaseChain) -> Iterator[Stop]:
    """The rules that may drop or reject the packet, in order, and then the policy if that may."""
    walk = _Walk(base)
    ended = walk.chain(base.name, True, True)
    yield from walk.stops
    if not ended and base.policy.verdict == "drop":
        yield Stop(base.policy, True, not walk.may_be_accepted)
