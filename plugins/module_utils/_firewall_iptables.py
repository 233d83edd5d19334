"""Hold the output of `iptables-save -c` against a packet."""

from __future__ import annotations

import re
from typing import Callable, Iterator, Mapping

from ._firewall_trace import DNAT_PRIORITY, BaseChain, Packet, Rule, Truth, all_of, in_network, is_interface, negated

# The tables that can drop a packet.
_PRIORITIES = {"raw": -300, "mangle": -150, "filter": 0, "security": 50}
_VERDICTS = {"ACCEPT": "accept", "DROP": "drop", "REJECT": "reject", "RETURN": "return"}
_CHAIN = re.compile(r":(\S+) (\S+) \[(\d+):\d+\]")
_RULE = re.compile(r"\[(\d+):\d+\] (-A (\S+).*)")
_WORD = re.compile(r'"(?:\\.|[^"\\])*"|\S+')
# Matches that say nothing without an option.
_PLAIN_MATCHES = {"tcp", "comment", "conntrack", "state", "multiport", "addrtype"}


def _has_port(packet: Packet, ports: str) -> Truth:
    ranges = (entry.split(":") for entry in ports.split(","))
    return any(int(ends[0]) <= packet.port <= int(ends[-1]) for ends in ranges)


def _has_state(packet: Packet, states: str) -> Truth:
    return not {"NEW", "DNAT" if packet.translated else "NEW"}.isdisjoint(states.split(","))


def _has_flags(_: Packet, flags: str) -> Truth:
    examined, wanted = (set(part.split(",")) - {"NONE"} for part in flags.split())
    return examined & {"SYN"} == wanted


def _has_type(packet: Packet, types: str) -> Truth:
    return ("LOCAL" if packet.local else "UNICAST") in types.split(",")


_CONDITIONS: dict[str, Callable[[Packet, str], Truth]] = {
    "-s": lambda packet, network: in_network(packet.source, network),
    "-d": lambda packet, network: in_network(packet.destination, network),
    "-i": lambda packet, name: is_interface(packet.arrives_on, name, "+"),
    "-o": lambda packet, name: is_interface(packet.leaves_on, name, "+"),
    "-p": lambda _, protocol: protocol in ("tcp", "6"),
    "-m": lambda _, name: name in _PLAIN_MATCHES or None,
    "--comment": lambda *_: True,
    "--dport": _has_port,
    "--dports": _has_port,
    "--state": _has_state,
    "--ctstate": _has_state,
    "--tcp-flags": _has_flags,
    "--dst-type": _has_type,
}


def _options(line: str) -> Iterator[tuple[bool, str, str]]:
    """Each option, with whether it is negated, and its values."""
    options: list[tuple[bool, str, list[str]]] = []
    previous = ""
    for word in _WORD.findall(line):
        if word.startswith("-"):
            options.append((previous == "!", word, []))
        elif word != "!":
            options[-1][2].append(word)
        previous = word
    return ((inverse, name, " ".join(values)) for inverse, name, values in options)


def _rule(chain: str, line: str, packets: int, packet: Packet, chains: Mapping[str, object]) -> Rule:
    conditions: list[Truth] = []
    for inverse, name, value in _options(line):
        if name in ("-j", "-g"):
            jump = "jump" if name == "-j" else "goto"
            verdict = jump if value in chains else _VERDICTS.get(value, "")
            return Rule(chain, line, all_of(conditions), verdict, value, packets)
        if name != "-A":
            holds = _CONDITIONS[name](packet, value) if name in _CONDITIONS else None
            conditions.append(negated(holds) if inverse else holds)
    return Rule(chain, line, False, "")


def base_chains(tool: str, saved: str, hook: str, before_dnat: Packet, after_dnat: Packet) -> Iterator[BaseChain]:
    for table, text in re.findall(r"(?ms)^\*(\w+)\n(.*?)^COMMIT", saved):
        policies = {name: (policy, int(packets)) for name, policy, packets in _CHAIN.findall(text)}
        if table not in _PRIORITIES or hook.upper() not in policies:
            continue
        packet = before_dnat if _PRIORITIES[table] < DNAT_PRIORITY else after_dnat
        chains: dict[str, list[Rule]] = {name: [] for name in policies}
        for packets, line, chain in _RULE.findall(text):
            chains[chain].append(_rule(chain, line, int(packets), packet, chains))
        policy, count = policies[hook.upper()]
        # On nftables, a policy has a counter only if it was given one, and else always shows 0.
        last = Rule(hook.upper(), "", True, policy.lower(), "", count or None)
        yield BaseChain(tool, table, hook.upper(), _PRIORITIES[table], last, chains)
