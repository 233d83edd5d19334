"""Reach a server as one of this node's processes would: through its proxy, and within its unit's address filter."""

from __future__ import annotations

import base64
import contextlib
import http.client
import ipaddress
import re
import socket
import subprocess
from functools import partial
from urllib.parse import SplitResult, unquote, urlsplit

from ._credentials import load_credential
from ._errors import ApiwireError, StepError
from ._files import read_text
from ._journal import Action
from ._layout import Layout
from ._probe import ProbeAttempt, describe_failure, handshake, host_and_port, probing_context, resolve
from ._processes import Process, environment
from ._scan import values


def proxies_of(process: Process) -> dict[str, SplitResult]:
    """By the name of its setting, each proxy that the process may use. They can hold a login."""
    urls = {name: value for name, value in environment(process.pid).items() if name.lower() == "https_proxy"}
    with contextlib.suppress(OSError, ApiwireError):
        urls["proxy-url"] = "".join(values(read_text(process.flags.get("kubeconfig", "")), "proxy-url"))
    return {name: urlsplit(url if "://" in url else f"http://{url}") for name, url in urls.items() if url}


def proxy_address(proxy: SplitResult) -> tuple[str, int]:
    return proxy.hostname or "", proxy.port or {"http": 80, "https": 443}.get(proxy.scheme, 1080)


def _connect_through(proxy: SplitResult, host: str, port: int, seconds: float) -> socket.socket:
    headers = {}
    if proxy.username is not None:
        login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
        headers["Proxy-Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    with contextlib.closing(http.client.HTTPConnection(*proxy_address(proxy), timeout=seconds)) as connection:
        connection.set_tunnel(host, port, headers)
        connection.connect()
        return connection.sock.dup()


def _fault_through(proxy: SplitResult, spec: Action, seconds: float) -> str | None:
    """Why the server does not verify through this proxy."""
    if proxy.scheme != "http":
        return f"a way through a {proxy.scheme} proxy cannot be checked"
    (host, port), context = host_and_port(spec["server"]), probing_context(spec.get("ca"))
    credential = spec.get("credential")
    presented = credential and load_credential(context, credential) == "loaded"
    attempt: ProbeAttempt = {"stage": "connect"}
    try:
        connect = partial(_connect_through, proxy, host, port, seconds)
        handshake(attempt, connect, context, spec.get("server_name") or host, "/api", port)
    except (OSError, http.client.HTTPException) as error:
        return describe_failure(error)["detail"]
    status = attempt["status"]
    return None if status in (200, 429) or (status in (401, 403) and not presented) else f"it answers HTTP {status}"


def unit_properties(unit: str, names: list[str]) -> list[tuple[str, str]]:
    command = ["systemctl", "show", f"--property={','.join(names)}", "--", unit]
    try:
        shown = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=30).stdout
    except subprocess.TimeoutExpired:
        raise StepError(f"`systemctl show {unit}` did not answer in 30 s") from None
    return [line.partition("=")[::2] for line in shown.splitlines()]


def address_filter(unit: str) -> dict[str, list[str]]:
    """systemd adds the lists of a unit's slices to its own."""
    lists: dict[str, list[str]] = {"IPAddressAllow": [], "IPAddressDeny": []}
    while unit:
        properties, unit = unit_properties(unit, ["Slice", *lists]), ""
        for name, value in properties:
            if name == "Slice":
                unit = value
            elif name in lists:
                lists[name] += value.split()
    return lists


def is_denied(address: str, lists: dict[str, list[str]]) -> bool:
    def is_in(name: str) -> bool:
        ip = ipaddress.ip_address(address.partition("%")[0])
        return any(ip in ipaddress.ip_network(network, strict=False) for network in lists[name])

    return is_in("IPAddressDeny") and not is_in("IPAddressAllow")


def _name_servers(host: str) -> list[str]:
    """Those that a lookup of the host would ask."""
    with contextlib.suppress(ValueError):
        ipaddress.ip_address(host)
        return []
    with contextlib.suppress(OSError, ApiwireError):
        if host.lower() not in re.sub("#.*", "", read_text("/etc/hosts")).lower().split():
            return re.findall(r"(?m)^nameserver\s+(\S+)", read_text("/etc/resolv.conf"))
    return []


def _check_unit(unit: str, host: str, seconds: float) -> None:
    lists = address_filter(unit)
    if not lists["IPAddressDeny"]:
        return
    for addresses, what in ((resolve(host, seconds), host), (_name_servers(host), f"the name server for {host}")):
        if addresses and all(is_denied(address, lists) for address in addresses):
            raise StepError(
                f"IPAddressDeny in {unit} keeps it from {what}. Add {addresses[0]} to its IPAddressAllow "
                "(kubespray: kubelet_secure_addresses), and run `systemctl daemon-reload`"
            )


def client_reaches(layout: Layout, spec: Action) -> None:
    """Nothing of its own keeps `process` from the server. `proxy` names the setting that applies to that address."""
    name, host = spec["process"], host_and_port(spec["server"])[0]
    for process in layout.running(name):
        proxy = proxies_of(process).get(spec["proxy"] or "")
        if name == "kubelet":
            with contextlib.suppress(socket.gaierror):  # The connection that follows reports it.
                _check_unit("kubelet.service", proxy_address(proxy)[0] if proxy else host, layout.seconds)
        if proxy and (why := _fault_through(proxy, spec, layout.seconds)):
            fix = (
                "Change or remove it" if spec["proxy"] == "proxy-url" else f"Add {host} to its NO_PROXY, and restart it"
            )
            raise StepError(
                f"{spec['proxy']} would send the {name} to {spec['server']} by way of "
                f"{proxy_address(proxy)[0]}, where it fails: {why}. {fix}"
            )
