"""Ask a node which firewall rule stops a connection, and put its answer into words and a command."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from typing import Any

from ...module_utils._firewall import Block, Connection
from .._cluster.requests import Request
from .finding import FixStep


def firewall_request(host: str, connection: Connection) -> Request:
    """For a connection that has failed. Read the answer with `blamed(cluster.reading(host, request.name))`."""
    name = (
        f"firewall {connection['hook']} {connection.get('source', '')} {connection['destination']} {connection['port']}"
    )
    return Request(host, name, {"op": "firewall", "connection": connection}, optional=True)


def blamed(reading: Mapping[str, Any] | None) -> Block | None:
    """The likeliest rule. Claim it as the cause only if it is `certain`."""
    return next(iter((reading or {}).get("blocks", ())), None)


def describe_block(block: Block) -> str:
    """A noun phrase, the same on every node that has the same rule."""
    if block["tool"] == "nft":
        place = f"the nftables chain {block['table']} {block['chain']}"
        return f"the rule `{block['rule']}` in {place}" if block["rule"] else f"the drop policy of {place}"
    table = "" if block["table"] == "filter" else f" -t {block['table']}"
    return f"the rule `{block['tool']}{table} {block['rule'] or '-P ' + block['chain'] + ' DROP'}`"


def _exception(block: Block, source: str | None, port: int) -> str:
    """An exception to a policy can go last, where it overrides no rule."""
    if block["tool"] == "nft":
        match = f"{'ip6' if ':' in source else 'ip'} saddr {source} " if source else ""
        chain = shlex.join([*block["table"].split(), block["base_chain"]])
        return f"nft {'insert' if block['rule'] else 'add'} rule {chain} {match}tcp dport {port} accept"
    table = "" if block["table"] == "filter" else f" -t {block['table']}"
    match = f" -s {source}" if source else ""
    verb = "-I" if block["rule"] else "-A"
    return f"{block['tool']}{table} {verb} {block['base_chain']}{match} -p tcp --dport {port} -j ACCEPT"


def allow_steps(block: Block, where: str, source: str | None, port: int) -> list[FixStep]:
    """Let `source`, an address or a network, connect to the port. `where` names the hosts, as in "On each of these"."""
    forwarded, outgoing = (name in block["base_chain"].lower() for name in ("forward", "output"))
    if block["manager"] == "ufw":
        verb = "route allow" if forwarded else "allow out" if outgoing else "allow"
        command = f"ufw {verb} proto tcp from {source or 'any'} to any port {port}"
        return [FixStep(f"{where}, allow the connection in ufw.", command)]
    if block["manager"] == "firewalld" and not outgoing and (source or not forwarded):
        change = f"--zone=trusted --add-source={source}" if forwarded else f"--add-port={port}/tcp"
        command = f"firewall-cmd {change} && firewall-cmd --permanent {change}"
        return [FixStep(f"{where}, allow the connection in firewalld.", command)]
    caveat = " This goes before any network policy's rules." if forwarded and block["rule"] else ""
    return [
        FixStep(f"{where}, allow the connection.{caveat}", _exception(block, source, port)),
        FixStep("Make the same change in whatever loads these rules at boot, or it is lost at the next one."),
    ]
