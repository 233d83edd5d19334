"""What a node can tell of the way to the API servers: virtual addresses, a load balancer's calls, and idle streams."""

from __future__ import annotations

import contextlib
import glob
import http.client
import ipaddress
import json
import re
import socket
import subprocess
import time
from collections import Counter
from functools import partial
from typing import Any, Iterable, TypedDict

from ._api import node_api
from ._errors import ApiwireError
from ._files import read_text
from ._layout import Layout
from ._parallel import describe, run_all

_KEEPALIVED_FILES = "/etc/keepalived/**/*.conf"
# Every kubelet may watch Services, and none has this name, so the API server sends nothing until the watch ends.
# With no version it would wait for its cache to catch up, and might give up.
_SILENT_WATCH = "/api/v1/services?watch=1&resourceVersion=0&fieldSelector=metadata.name%3Dapiwire.idle"
# client-go's. They keep a firewall's or a NAT's state alive, and do nothing for a proxy.
_KEEPALIVE = 30


class Holding(TypedDict):
    device: str
    prefix: int
    # The subnet of the device's other address that it lies in, where ARP or NDP decides who gets its packets.
    subnet: str | None


class VirtualAddresses(TypedDict):
    # By address. Loopback and other devices that answer no ARP are left out.
    held: dict[str, Holding]
    # Those that keepalived's configuration names.
    keepalived: list[str]


class Callers(TypedDict):
    # By source address, the connections to the port that are open, and those that have just ended.
    open: dict[str, int]
    ended: dict[str, int]


class IdleWatch(TypedDict, total=False):
    # It could not be started, and has no other key.
    error: str
    # finished, if the API server's own end of it arrived. Else closed, or dropped if nothing arrived at all.
    ended: str
    # Seconds from the start of the reading until it began, and from then until it ended.
    began: float
    lasted: float


def _output(*command: str) -> str:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ApiwireError(f"{command[0]}: {describe(error)}") from None
    if done.returncode:
        raise ApiwireError(f"{command[0]}: {done.stderr.strip()[-200:]}")
    return done.stdout


def holdings(devices: list[dict[str, Any]], addresses: Iterable[str]) -> dict[str, Holding]:
    """`devices` is the output of `ip -json address`."""
    wanted, held = set(addresses), {}
    for device in devices:
        if {"LOOPBACK", "NOARP"} & set(device["flags"]):
            continue
        own = [ipaddress.ip_interface(f"{entry['local']}/{entry['prefixlen']}") for entry in device["addr_info"]]
        for address in (address for address in own if str(address.ip) in wanted):
            subnets = (str(other.network) for other in own if other != address and address.ip in other.network)
            held[str(address.ip)] = Holding(
                device=device["ifname"], prefix=address.network.prefixlen, subnet=next(subnets, None)
            )
    return held


def keepalived_addresses(text: str) -> set[str]:
    addresses = set()
    for block in re.findall(r"virtual_ipaddress(?:_excluded)?\s*\{([^}]*)\}", re.sub(r"[#!].*", "", text)):
        for words in filter(None, map(str.split, block.splitlines())):
            with contextlib.suppress(ValueError):
                addresses.add(str(ipaddress.ip_interface(words[0]).ip))
    return addresses


def virtual_addresses(layout: Layout, addresses: Iterable[str], own: Iterable[str]) -> VirtualAddresses:
    """Which of `addresses` this node holds or may take. Nothing else leaves it: keepalived's files hold a password."""
    wanted = {address for address in addresses if not ipaddress.ip_address(address.partition("%")[0]).is_loopback}
    configured: set[str] = set()
    for path in glob.glob(glob.escape(layout.root.rstrip("/")) + _KEEPALIVED_FILES, recursive=True):
        with contextlib.suppress(OSError, ApiwireError):
            configured |= keepalived_addresses(read_text(path))
    devices = [] if wanted.isdisjoint(own) else json.loads(_output("ip", "-json", "address"))
    return {"held": holdings(devices, wanted), "keepalived": sorted(configured & wanted)}


def count_callers(table: str, own: Iterable[str]) -> Callers:
    """`table` is the output of `conntrack -L`, in which a connection's original direction comes first."""
    local, lines = set(own), re.findall(r"(?m)^.*? (\S+) src=(\S+) dst=(\S+)", table)
    answered = [(state, source) for state, source, target in lines if target in local and "SYN" not in state]
    return {
        "open": dict(Counter(source for state, source in answered if state == "ESTABLISHED")),
        "ended": dict(Counter(source for state, source in answered if state != "ESTABLISHED")),
    }


def callers(spec: dict[str, Any], own: Iterable[str]) -> Callers:
    """Unlike the table of sockets, connection tracking still has the health checks of the last seconds."""
    table = _output("conntrack", "-L", "-f", spec["family"], "-p", "tcp", "--dport", str(spec["port"]))
    return count_callers(table, own)


def _watch(layout: Layout, server: str, spec: dict[str, Any], delay: float) -> IdleWatch:
    started = time.monotonic()
    time.sleep(delay)
    with contextlib.closing(node_api(server, spec["credential"], layout.seconds).connect()) as connection:
        connection.request("GET", f"{_SILENT_WATCH}&timeoutSeconds={spec['idle']}", headers={"User-Agent": "apiwire"})
        stream, response = connection.sock, connection.getresponse()
        if response.status != 200:
            return {"error": f"a watch gets HTTP {response.status}"}
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _KEEPALIVE)
        stream.settimeout(spec["idle"] + layout.seconds)
        began = time.monotonic()
        try:
            response.read()
            ended = "finished"
        except (TimeoutError, socket.timeout):
            ended = "dropped"
        except (OSError, http.client.HTTPException):
            ended = "closed"
        return {"ended": ended, "began": round(began - started, 1), "lasted": round(time.monotonic() - began, 1)}


def idle_watches(layout: Layout, spec: dict[str, Any]) -> dict[str, list[IdleWatch]]:
    """Keep watches silent for `idle` seconds: through `server`, one after each of the `delays`, and to `direct`."""
    tasks = [partial(_watch, layout, spec["server"], spec, delay) for delay in spec["delays"]]
    tasks.append(partial(_watch, layout, spec["direct"], spec, 0))
    results = run_all(tasks, max(spec["delays"]) + spec["idle"] + 4 * layout.seconds)
    watches = [IdleWatch(error=describe(result)) if isinstance(result, Exception) else result for result in results]
    return {"through": watches[:-1], "direct": watches[-1:]}
