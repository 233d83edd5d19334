"""The controller's answers about access from outside. They touch files and the network, and hold no secret.

A proxy's password and an administrator's key are taken from the variables here, at the moment of use, since requests
and replies are stored on disk.
"""

from __future__ import annotations

import base64
import contextlib
import os
import socket
import ssl
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from ...module_utils._credentials import client_context
from ...module_utils._errors import ApiwireError, InputError, StepError
from ...module_utils._files import decode
from ...module_utils._probe import resolve
from .._base.address import Address, parse_server
from .._base.settings import Settings
from .._base.variables import VariableError, as_text, lookup
from .._formats.fields import Field
from .._formats.kubeconfig import embed
from .._formats.proxy_variables import choose_proxy, parse_proxy
from .client import Client, authority_in, open_client, same_authority
from .config import Config, Selection, load
from .connect import ConnectError, at_step, connect
from .examine import examine, find_route, published, reach
from .export import Rewrite, export

_PROXY = "apiwire_access_proxy_url"


@dataclass(frozen=True, repr=False)
class Operator:
    kubeconfig: str | None
    context: str | None
    seconds: float
    environment: Mapping[str, str] = field(default_factory=lambda: os.environ)

    def client(self) -> Client:
        return Client(load(self.kubeconfig, self.environment).select(self.context), self.environment, self.seconds)


def look(operator: Operator, minutes: int) -> dict[str, Any]:
    try:
        return look_at(operator.client(), minutes)
    except InputError as error:
        return {"step": "kubeconfig", "detail": str(error), "route_works": True}


def look_at(client: Client, minutes: int) -> dict[str, Any]:
    """Which server, route and identity are in effect, and how far they get."""
    chosen, verdict = client.selection, examine(client)
    seen = {
        **asdict(verdict),
        "route_works": verdict.route_works,
        "files": list(chosen.files),
        "context": chosen.context_name,
        "cluster_file": chosen.cluster.place,
        "user_file": chosen.user.place,
        "user_name": chosen.user_name,
        "server": str(client.server),
        "address": str(client.server.address),
        "tls_server_name": client.server_name or None,
        "proxy": client.proxy and str(client.proxy),
        "proxy_source": client.proxy and client.proxy.source,
        "authority": client.authority,
        "insecure": client.insecure,
        "published": None if verdict.step else published(client),
    }
    if not (credential := client.credentials.held):
        return seen
    return {
        **seen,
        "credential": credential.source,
        "expires": credential.expires and time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(credential.expires)),
        "expired": credential.expires is not None and credential.expires < time.time(),
        "runs_out": credential.runs_out_before(time.time() + minutes * 60),
    }


def mended(operator: Operator, servers: Sequence[Address], proxy_url: str | None) -> tuple[Rewrite, Client]:
    """The file that defines the context's cluster, with a route that works, and the client that it then gives."""
    client = operator.client()
    cluster = client.selection.cluster
    file = Rewrite(cluster.place)
    if examine(client).route_works:
        return file, client
    if client.insecure:
        raise StepError("With insecure-skip-tls-verify, nothing can show that another address is the same cluster.")
    route = find_route(client, servers, proxy_url)
    file.set(cluster, f"cluster {client.selection.cluster_name}", route)
    return file, client.with_cluster(route)


def exported(
    source: Client, path: str, name: str, servers: Sequence[Address], proxy_url: str | None, minutes: int
) -> tuple[Rewrite, Client]:
    name = name or source.selection.context_name
    file = export(source, path, name, servers, proxy_url, time.time() + minutes * 60)
    return file, Client(file.config().select(name), source.environment, source.seconds)


def administrator(text: str, place: str, operator: Operator) -> Client:
    """A node's admin.conf, less any command or path in it: a node must not make the controller run or read things."""
    config = Config()
    config.add(text, place)
    found = config.select(None)

    def only(entry: Field, *keys: str) -> Field:
        try:
            return Field({key: entry[key].required() for key in keys}, place, entry.path)
        except ApiwireError as error:
            raise InputError(f"{error}; only an admin.conf with its certificates embedded can be exported") from None

    chosen = Selection(
        found.files,
        found.context_name,
        only(found.context, "cluster", "user"),
        only(found.cluster, "server", "certificate-authority-data"),
        only(found.user, "client-certificate-data", "client-key-data"),
    )
    return Client(chosen, operator.environment, operator.seconds)


def _operator(settings: Settings) -> Operator:
    return Operator(settings.kubeconfig or None, settings.context or None, settings.timeout)


def chosen_proxy(variables: Mapping[str, Any]) -> str | None:
    """None where the operator named no proxy, and empty where they asked for none."""
    text = as_text(lookup(variables, _PROXY) or "", _PROXY)
    if text in ("", "none"):
        return "" if text else None
    try:
        parse_proxy(text, "proxy-url")
    except InputError as error:
        raise VariableError(_PROXY, f"must be `none` or a proxy's URL: {error}") from None
    return text


def look_at_kubeconfig(settings: Settings) -> dict[str, Any]:
    return look(_operator(settings), settings.access_minutes)


def change_kubeconfig(
    settings: Settings, variables: Mapping[str, Any], spec: dict[str, Any], write: bool
) -> dict[str, Any]:
    """Mend or export, towards `chosen` or else one of the `known` addresses. `seen` is the context afterwards."""
    try:
        return _change(settings, variables, spec, write)
    except ApiwireError as error:
        return {"error": str(error)}


def _change(settings: Settings, variables: Mapping[str, Any], spec: dict[str, Any], write: bool) -> dict[str, Any]:
    chosen, known = ([parse_server(text) for text in spec[key]] for key in ("chosen", "known"))
    operator, proxy = _operator(settings), chosen_proxy(variables)
    source = _source(settings, variables)
    # Without a CA of the cluster's own, any server with a public certificate would pass for it.
    known = known if source.authority else []
    if settings.access_export:
        own = [source.server.address]
        # A node's server is for use inside, but the operator's is known to suit them.
        servers = chosen or (known + own if settings.access_from else own + known)
        name, minutes = settings.access_name, settings.access_minutes
        file, client = exported(source, settings.access_export, name, servers, proxy, minutes)
    else:
        file, client = mended(operator, chosen or known, proxy)
    seen = look_at(client, settings.access_minutes)
    backup = file.write(spec["run_id"], private=bool(settings.access_export)) if write and file.fields else None
    fields = [{"name": name, "before": before, "after": after} for name, (before, after) in file.fields.items()]
    steps = [{"changed": write and bool(fields)}]
    return {"path": file.path, "fields": fields, "backup": backup, "seen": seen, "steps": steps}


def _source(settings: Settings, variables: Mapping[str, Any]) -> Client:
    if not (host := settings.access_from):
        return _operator(settings).client()
    fetched = variables["hostvars"][host].get("_access_admin_conf") or {}
    if "content" not in fetched:
        why = (str(fetched.get("msg") or "").strip().splitlines() or ["it was not asked"])[-1]
        raise InputError(f"Cannot read admin.conf on {host}: {why}")
    return administrator(decode(base64.b64decode(fetched["content"])), f"admin.conf on {host}", _operator(settings))


def probe_external(settings: Settings, address: str, authority: str) -> dict[str, Any]:
    """Handshakes with an outside address, held to the cluster's CA, through the operator's proxy if there is one."""
    cluster = {
        "server": f"https://{address}",
        "certificate-authority-data": embed(authority),
        "proxy-url": _proxy_url(settings, authority),
    }
    nothing = Field(None, "")
    selection = Selection((), "", nothing, Field(cluster, "apiwire_external_endpoints"), nothing)
    client = Client(selection, os.environ, settings.timeout)
    return {**asdict(reach(client)), "proxy": client.proxy and str(client.proxy)}


def _proxy_url(settings: Settings, authority: str) -> str:
    """That of the context in use, unless it is for another cluster."""
    with contextlib.suppress(ApiwireError):
        cluster = load(settings.kubeconfig or None, os.environ).select(settings.context or None).cluster
        if same_authority(authority_in(cluster), authority):
            return cluster["proxy-url"].raw()
    return ""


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
        stream = client.dial(target) if client else connect(target, proxy, seconds, _secure_proxy)
        with (
            stream,
            at_step("tls", f"no TLS with {target}"),
            client_context().wrap_socket(stream, server_hostname=target.host) as secure,
        ):
            attempt = {"stage": "done", "certificate": ssl.DER_cert_to_PEM_cert(secure.getpeercert(True) or b"")}
    except ConnectError as error:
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
