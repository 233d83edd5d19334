"""The virtual addresses that this node holds, or that its keepalived may take."""

from __future__ import annotations

import contextlib
import glob
import ipaddress
import json
import re
from typing import Any, Iterable, TypedDict

from ._commands import run_command
from ._errors import ApiwireError
from ._files import read_text
from ._layout import Layout

_KEEPALIVED_FILES = "/etc/keepalived/**/*.conf"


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
    devices = [] if wanted.isdisjoint(own) else json.loads(run_command("ip", "-json", "address", seconds=30))
    return {"held": holdings(devices, wanted), "keepalived": sorted(configured & wanted)}
