"""Which of this host's firewall rules stops a TCP connection, in iptables or nftables. Only such rules leave the node.

Ask only about a connection that has failed: this finds the rule to blame, and does not show that a path works.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
from typing import Any, Callable, Iterator, Literal, Mapping, TypedDict, cast

from . import _firewall_iptables as iptables
from . import _firewall_nft as nft
from ._errors import InputError
from ._files import decode
from ._firewall_trace import DNAT_PRIORITY, BaseChain, Packet, Rule, stops
from ._layout import Layout

_HOOKS = {
    "input": ("prerouting", "input"),
    "forward": ("prerouting", "forward", "postrouting"),
    "output": ("output", "postrouting"),
}
_MOST_BLOCKS = 3
_LONGEST_RULE = 400


class _Target(TypedDict):
    # Whether the connection ends at this host, passes through it, or starts on it.
    hook: Literal["input", "forward", "output"]
    # An IP address, after any DNAT.
    destination: str
    port: int


class Connection(_Target, total=False):
    # The client's IP address. For `output` it is found from the route.
    source: str
    # The address and port that the client connected to, if this host's DNAT changes them.
    service: tuple[str, int]


class Block(TypedDict):
    # The program that manages the rule, and its table. For nft that has its family first, as in `inet filter`.
    tool: str
    table: str
    # The base chain in which an exception would go, and the chain that has the rule.
    base_chain: str
    chain: str
    # As its tool prints it, or None for the base chain's policy.
    rule: str | None
    # drop or reject.
    verdict: str
    # False if it has a condition that is not understood, or an earlier rule may let the connection through.
    certain: bool
    # Whether its chain sees the destination as it was before DNAT.
    before_dnat: bool
    # firewalld or ufw, if one of them wrote the chain.
    manager: str | None


class Firewall(TypedDict):
    # The certain ones first.
    blocks: list[Block]
    # The tools that gave their rules. With none, nothing is known.
    tools: list[str]


def _find(program: str) -> str | None:
    # sudo's PATH often lacks these.
    return shutil.which(program, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"]))


def _output(program: str, *arguments: str) -> str | None:
    if not (path := _find(program)):
        return None
    done = subprocess.run([path, *arguments], stdin=subprocess.DEVNULL, capture_output=True, timeout=30)
    return None if done.returncode else decode(done.stdout)


def _route(address: str | None) -> dict[str, str]:
    """The `dev` and `src` of the route to an address."""
    return dict(re.findall(r"\b(dev|src) (\S+)", (address and _output("ip", "-o", "route", "get", address)) or ""))


def _packets(connection: Connection) -> dict[str, tuple[Packet, Packet]]:
    """For each hook on the way, the packet as the chains before and after DNAT see it."""
    way, source = connection["hook"], connection.get("source")
    onward = _route(connection["destination"])
    packet = Packet(
        source=source or (onward.get("src") if way == "output" else None),
        destination=connection["destination"],
        port=connection["port"],
        arrives_on="" if way == "output" else _route(source).get("dev"),
        leaves_on="" if way == "input" else onward.get("dev"),
        translated="service" in connection,
        local=way == "input" or onward.get("dev") == "lo",
    )
    packets = dict.fromkeys(_HOOKS[way], (packet, packet))
    if "service" in connection:
        address, port = connection["service"]
        packets[_HOOKS[way][0]] = (
            packet._replace(destination=address, port=port, translated=False, local=False),
            packet,
        )
    return packets


def _iptables_tools(version: int) -> dict[str, str]:
    """By the program behind it, a name for each back end. The kernel applies the rules of both."""
    stem = "iptables" if version == 4 else "ip6tables"
    tools: dict[str, str] = {}
    for tool in (stem, f"{stem}-nft", f"{stem}-legacy"):
        if path := _find(f"{tool}-save"):
            tools.setdefault(os.path.basename(os.path.realpath(path)), tool)
    return tools


def _read(packets: Mapping[str, tuple[Packet, Packet]]) -> tuple[list[str], list[BaseChain]]:
    version = next(iter(packets.values()))[1].version
    tools, chains, managed = [], [], set()
    for program, tool in _iptables_tools(version).items():
        if (saved := _output(f"{tool}-save", "-c")) is None:
            continue
        tools.append(tool)
        found = [base for hook, seen in packets.items() for base in iptables.base_chains(tool, saved, hook, *seen)]
        chains += found
        if "nft" in program:
            managed |= {f"{'ip' if version == 4 else 'ip6'} {base.table}" for base in found}
    if listed := _output("nft", "--json", "list", "ruleset"):
        tools.append("nft")
        ruleset = json.loads(listed)["nftables"]
        chains += [base for hook, seen in packets.items() for base in nft.base_chains(ruleset, hook, *seen, managed)]
    return tools, chains


def _text(base: BaseChain, rule: Rule) -> str | None:
    if not rule.key:
        return None
    if base.tool != "nft":
        return rule.key[:_LONGEST_RULE]
    listed = _output("nft", "--handle", "--stateless", "list", "chain", *base.table.split(), rule.chain) or ""
    line = re.search(rf"(?m)^\s*(.*) # handle {rule.key}$", listed)
    return line[1][:_LONGEST_RULE] if line else f"handle {rule.key}"


def _manager(base: BaseChain) -> str | None:
    if base.table == "inet firewalld" or f"{base.name}_ZONES" in base.chains:
        return "firewalld"
    return "ufw" if any(name.startswith(("ufw-", "ufw6-")) for name in base.chains) else None


def _counters(chains: list[BaseChain]) -> dict[tuple[str, str, str, str], int | None]:
    return {
        (base.tool, base.table, stop.rule.chain, stop.rule.key): stop.rule.packets
        for base in reversed(chains)
        for stop in reversed(list(stops(base)))
    }


def _blocks(chains: list[BaseChain], earlier: list[BaseChain] | None) -> Iterator[tuple[bool, BaseChain, Rule]]:
    before = _counters(earlier or [])
    for base in chains:
        for rule, matches, reached in stops(base):
            counted = rule.packets != (before.get((base.tool, base.table, rule.chain, rule.key)) or 0)
            # A rule that has counted no packet did not stop this one, whatever it seems to match.
            if counted:
                proved = earlier is not None and rule.packets is not None
                yield matches and (reached or proved), base, rule


def find_blocks(connection: Connection, retry: Callable[[], object] | None = None) -> Firewall:
    """`retry` makes the connection again. The rules' counters then show which of them it met."""
    packets = _packets(connection)
    try:
        earlier = None
        if retry:
            earlier = _read(packets)[1]
            retry()
        tools, chains = _read(packets)
    except subprocess.TimeoutExpired as error:
        raise InputError(f"{error.cmd[0]} did not answer in 30 s") from None
    likeliest = sorted(_blocks(chains, earlier), key=lambda block: not block[0])[:_MOST_BLOCKS]
    blocks: list[Block] = [
        {
            "tool": base.tool,
            "table": base.table,
            "base_chain": base.name,
            "chain": rule.chain,
            "rule": _text(base, rule),
            "verdict": rule.verdict,
            "certain": certain,
            "before_dnat": base.priority < DNAT_PRIORITY,
            "manager": _manager(base),
        }
        for certain, base, rule in likeliest
    ]
    return {"blocks": blocks, "tools": tools}


def has_rules() -> bool:
    """Whether this network namespace has any rule at all."""
    saved = (_output(f"{tool}-save") or "" for version in (4, 6) for tool in _iptables_tools(version).values())
    return any("\n-A " in text for text in saved) or '{"rule"' in (_output("nft", "--json", "list", "ruleset") or "")


def read_firewall(_: Layout, spec: dict[str, Any]) -> Firewall:
    return find_blocks(cast(Connection, spec["connection"]))
