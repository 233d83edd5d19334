"""Dial an address from the controller, through the operator's proxy if there is one. Nothing is sent after TLS."""

from __future__ import annotations

import os
import socket
import ssl
from typing import Any

from ...module_utils._credentials import client_context
from ...module_utils._probe import resolve
from .._address import parse_server
from .._formats.proxy_variables import choose_proxy
from .._operator.client import open_client
from .._operator.dial import DialError, at_step, dial
from .._operator.examine import reach
from .._settings import Settings


def _secure_proxy(stream: socket.socket, host: str) -> ssl.SSLSocket:
    return ssl.create_default_context().wrap_socket(stream, server_hostname=host)


def handshake(settings: Settings, spec: dict[str, Any]) -> dict[str, Any]:
    """The result has the shape of a node's probe. With `ignore_kubeconfig`, only the proxy variables apply."""
    target, seconds = parse_server(spec["server"]), settings.timeout
    client = None
    if (settings.kubeconfig or settings.context) and not spec.get("ignore_kubeconfig"):
        client = open_client(settings.kubeconfig or None, settings.context or None, seconds)
    proxy = client.proxy_for(target) if client else choose_proxy(target, "", os.environ)
    result: dict[str, Any] = {"server": target.url, "proxy": proxy and str(proxy), "addresses": [], "attempts": []}
    try:
        if not proxy:
            with at_step("resolve", f"cannot resolve {target.host}"):
                result["addresses"] = resolve(target.host, seconds)
        if spec.get("resolve_only") or not set(result["addresses"]).isdisjoint(spec.get("never", ())):
            return result
        stream = client.dial(target) if client else dial(target, proxy, seconds, _secure_proxy)
        with (
            stream,
            at_step("tls", f"no TLS with {target}"),
            client_context().wrap_socket(stream, server_hostname=target.host) as secure,
        ):
            attempt = {"stage": "done", "certificate": ssl.DER_cert_to_PEM_cert(secure.getpeercert(True) or b"")}
    except DialError as error:
        attempt = {"stage": error.step, "reason": "other" if proxy else error.reason, "detail": str(error)}
    return {**result, "attempts": [attempt]}


def operator_route(settings: Settings) -> dict[str, Any]:
    """Where the operator's kubeconfig leads, and whether it gets there. The proxy is given without its login."""
    client = open_client(settings.kubeconfig or None, settings.context or None, settings.timeout)
    return {
        "server": str(client.server),
        "proxy": client.proxy and str(client.proxy),
        "works": reach(client).route_works,
    }
