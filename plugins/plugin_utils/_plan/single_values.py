"""Single values of a plan, for templates. A plan with an error yields none, so that no file is written from it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...module_utils._errors import InputError
from .._address import Address, parse_port, split_address
from .._values import as_text, plain
from .plan import FORMAT


def _sound(plan: Any) -> Mapping[str, Any]:
    if not isinstance(plan, Mapping) or plan.get("format") != FORMAT or not {"hosts", "problems"} <= set(plan):
        raise InputError("the input must be a plan from apiwire.k8s.endpoint_plan")
    if errors := [problem["message"] for problem in plan["problems"] if problem["severity"] == "error"]:
        raise InputError(f"the plan cannot work: {' '.join(errors)}")
    return plan


def _host(plan: Any, host: str) -> Mapping[str, Any]:
    hosts = _sound(plan)["hosts"]
    if host not in hosts:
        raise InputError(f"{host} is not a node of the planned cluster")
    return hosts[host]


def control_plane_endpoint(plan: Any) -> str:
    return _sound(plan)["control_plane_endpoint"]


def lb_port(plan: Any) -> int | None:
    return _sound(plan)["lb_port"]


def kube_proxy_server(plan: Any) -> str | None:
    return _sound(plan)["kube_proxy_server"]


def client_server(plan: Any, host: str, client: str = "kubelet") -> str:
    servers = _host(plan, host)["servers"]
    if client not in servers:
        raise InputError(f"{host} has no client {client!r}; it has {', '.join(servers)}")
    return servers[client]


def cert_sans(plan: Any, host: str) -> list[str]:
    return list(_host(plan, host)["cert_sans"])


def server_url(host: Any, port: Any = None) -> str:
    written = as_text(host, "the host")
    name, own_port = split_address(written)
    port = plain(port, "the port")
    if port is None and own_port is None and "://" not in written:
        raise InputError(f"{written!r} has no port; pass one")
    chosen = (own_port or 443) if port is None else parse_port(port)
    if own_port not in (None, chosen):
        raise InputError(f"{written!r} already has a port other than {chosen}")
    return Address(name, chosen).url
