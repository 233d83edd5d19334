"""Hold the output of `nft --json list ruleset` against a packet. libnftables-json(5) describes it."""

from __future__ import annotations

import ipaddress
from typing import Any, Container, Iterator, Mapping, Sequence

from ._firewall_trace import (
    DNAT_PRIORITY,
    BaseChain,
    Packet,
    Rule,
    Truth,
    all_of,
    any_of,
    in_network,
    is_interface,
    negated,
)

_VERDICTS = ("accept", "drop", "reject", "return", "jump", "goto")
# Statements that never keep a rule from going on to its next one.
_NO_CONDITIONS = {"counter", "log", "mangle", "notrack", "set"}
# A header that the packet does not have. A rule that reads one never matches.
_ABSENT = object()
_TCP = frozenset({"tcp", 6})
Sets = Mapping[str, Sequence[Any]]


def _payload(protocol: str, field: str, packet: Packet) -> object:
    if protocol == ("ip" if packet.version == 4 else "ip6"):
        return {"saddr": packet.source, "daddr": packet.destination, "protocol": _TCP, "nexthdr": _TCP}.get(field)
    if protocol in ("tcp", "th"):
        return {"dport": packet.port, "flags": frozenset({"syn"})}.get(field)
    return _ABSENT if protocol in ("ip", "ip6", "udp", "sctp", "icmp", "icmpv6", "esp", "ah", "igmp") else None


def _value(expression: Any, packet: Packet) -> object:
    """What the packet has there, or None if that is not known. Flags and names for one number are a frozenset."""
    if not isinstance(expression, dict):
        return None
    ((kind, body),) = expression.items()
    if kind == "payload":
        return _payload(body.get("protocol", ""), body.get("field", ""), packet)
    if kind == "meta":
        interfaces = {"iif": packet.arrives_on, "oif": packet.leaves_on}
        known = {"l4proto": _TCP, "nfproto": f"ipv{packet.version}", "pkttype": "host", **interfaces}
        return known.get(body["key"].replace("ifname", "if"))
    if kind == "ct":
        return {"state": frozenset({"new"}), "status": frozenset({"dnat"} if packet.translated else ())}.get(
            body["key"]
        )
    if kind == "fib" and body == {"result": "type", "flags": ["daddr"]}:
        return "local" if packet.local else "unicast"
    if kind == "concat":
        parts = tuple(_value(part, packet) for part in body)
        return _ABSENT if _ABSENT in parts else parts
    if kind == "&" and isinstance(flags := _value(body[0], packet), frozenset) and isinstance(body[1], list):
        return flags.intersection(body[1])
    return None


def _in_range(value: object, first: Any, last: Any) -> Truth:
    if isinstance(value, int):
        return bool(first <= value <= last)
    try:
        low, address, high = (int(ipaddress.ip_address(str(end))) for end in (first, value, last))
    except ValueError:
        return None
    return low <= address <= high


def _is_among(value: object, wanted: Any, sets: Sets) -> Truth:
    if value is None:
        return None
    if isinstance(wanted, str) and wanted.startswith("@"):
        wanted = sets.get(wanted[1:], [])
    if isinstance(wanted, list):
        return any_of(_is_among(value, element, sets) for element in wanted)
    if not isinstance(wanted, dict):
        if isinstance(value, frozenset):
            return wanted in value
        return (
            is_interface(value, wanted, "*") if isinstance(value, str) and isinstance(wanted, str) else value == wanted
        )
    ((kind, body),) = wanted.items()
    if kind in ("set", "elem"):
        return _is_among(value, body if kind == "set" else body["val"], sets)
    if kind == "prefix":
        return in_network(str(value), f"{body['addr']}/{body['len']}")
    if kind == "concat" and isinstance(value, tuple):
        return all_of(_is_among(part, element, sets) for part, element in zip(value, body))
    return _in_range(value, *body) if kind == "range" else None


def _holds(match: Mapping[str, Any], packet: Packet, sets: Sets) -> Truth:
    value = _value(match["left"], packet)
    if value is _ABSENT:
        return False
    if match["op"] not in ("==", "in", "!="):
        return None
    wanted = match["right"]
    if match["op"] != "in" and isinstance(value, frozenset) and isinstance(wanted, list):
        # These flags and no others, where `in` asks for any of them.
        holds: Truth = value == frozenset(wanted)
    else:
        holds = _is_among(value, wanted, sets)
    return negated(holds) if match["op"] == "!=" else holds


def _rules(rule: Mapping[str, Any], packet: Packet, sets: Sets) -> Iterator[Rule]:
    """A rule with a verdict map counts as one rule for each of the map's elements."""
    statements = [next(iter(statement.items())) for statement in rule["expr"] if isinstance(statement, dict)]
    packets = next((body["packets"] for kind, body in statements if kind == "counter" and isinstance(body, dict)), None)
    conditions: list[Truth] = []

    def ending(kind: str, body: Any, last: Truth = True) -> Rule:
        target = body["target"] if kind in ("jump", "goto") else ""
        verdict = kind if kind in _VERDICTS else ""
        return Rule(rule["chain"], str(rule["handle"]), all_of([*conditions, last]), verdict, target, packets)

    for kind, body in statements:
        if kind in _VERDICTS:
            yield ending(kind, body)
        elif kind == "xt" and body == {"type": "target", "name": "REJECT"}:
            yield ending("reject", None)
        elif kind == "vmap" and (value := _value(body["key"], packet)) is not _ABSENT:
            data = body["data"]
            for key, verdict in sets.get(data[1:], []) if isinstance(data, str) else data["set"]:
                ((name, arguments),) = verdict.items()
                yield ending(name, arguments, _is_among(value, key, sets))
        elif kind not in _NO_CONDITIONS:
            conditions.append(_holds(body, packet, sets) if kind == "match" else None)


def base_chains(
    ruleset: Sequence[Mapping[str, Any]], hook: str, before_dnat: Packet, after_dnat: Packet, skipped: Container[str]
) -> Iterator[BaseChain]:
    """`skipped` has the tables that iptables manages, whose matches nft cannot show."""
    families = ("inet", "ip" if after_dnat.version == 4 else "ip6")
    for base in (entry["chain"] for entry in ruleset if "chain" in entry):
        table = f"{base['family']} {base['table']}"
        if base.get("hook") != hook or base["type"] == "nat" or base["family"] not in families or table in skipped:
            continue
        members = [
            (kind, body)
            for entry in ruleset
            for kind, body in entry.items()
            if (body.get("family"), body.get("table")) == (base["family"], base["table"])
        ]
        sets = {body["name"]: body.get("elem", []) for kind, body in members if kind in ("set", "map")}
        packet = before_dnat if base["prio"] < DNAT_PRIORITY else after_dnat
        chains: dict[str, list[Rule]] = {}
        for kind, body in members:
            if kind == "rule":
                chains.setdefault(body["chain"], []).extend(_rules(body, packet, sets))
        yield BaseChain("nft", table, base["name"], base["prio"], Rule(base["name"], "", True, base["policy"]), chains)
