"""The controller's answers about external access. They touch files and the network, and hold no secret.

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
from dataclasses import asdict
from functools import partial
from typing import Any, TypedDict

from ...module_utils._credentials import client_context
from ...module_utils._errors import ApiwireError, InputError, StepError
from ...module_utils._files import decode
from ...module_utils._probe import failed, resolve
from .._base.address import Address, parse_server
from .._base.settings import Settings
from .._base.variables import VariableError, as_text, lookup
from .._formats.fields import Field
from .._formats.kubeconfig import embed
from .._formats.proxy_variables import Proxy, choose_proxy, parse_proxy
from .client import Client, authority_in, open_client, same_authority, selected
from .config import Config, Selection
from .connect import ConnectError, at_step, connect, try_tls
from .examine import Published, examine, find_route, published, reach
from .export import Rewrite, export
from .package import PackageChoice, ask_package

_PROXY = "apiwire_access_proxy_url"


class Access(TypedDict, total=False):
    """The `access` reading, which snapshots store. A kubeconfig that cannot be read gives only the first three."""

    step: str
    detail: str
    route_works: bool
    names: list[str]
    verified: int
    user: str
    files: list[str]
    context: str
    cluster_file: str
    user_file: str
    user_name: str
    server: str
    address: str
    tls_server_name: str | None
    proxy: str | None
    proxy_source: str | None
    proxy_login: bool
    package: PackageChoice
    authority: str | None
    insecure: bool
    published: Published | None
    # These four are absent if no credential could be had.
    credential: str
    expires: str | None
    expired: bool
    runs_out: bool


class ChangedField(TypedDict):
    name: str
    """Such as `cluster prod server`: the entry's kind and name, and then any key."""
    before: str
    after: str


class Change(TypedDict, total=False):
    """The result of a repair or an export: `error` alone, or all of the rest."""

    error: str
    path: str
    fields: list[ChangedField]
    backup: str | None
    seen: Access
    """The context afterwards."""
    steps: list[dict[str, bool]]


def _client(settings: Settings) -> Client:
    return open_client(settings.kubeconfig or None, settings.context or None, settings.timeout)


def _shown(proxy: Proxy | None) -> str | None:
    return str(proxy) if proxy else None


def _access(client: Client, minutes: int) -> Access:
    """Which server, route and identity are in effect, and how far they get."""
    chosen, result = client.selection, examine(client)
    access: Access = {
        "step": result.step,
        "detail": result.detail,
        "names": result.names,
        "verified": result.verified,
        "user": result.user,
        "route_works": result.route_works,
        "files": list(chosen.files),
        "context": chosen.context_name,
        "cluster_file": chosen.cluster.place,
        "user_file": chosen.user.place,
        "user_name": chosen.user_name,
        "server": str(client.server),
        "address": str(client.server.address),
        "tls_server_name": client.server_name or None,
        "proxy": _shown(client.proxy),
        "proxy_source": client.proxy.source if client.proxy else None,
        "proxy_login": bool(client.proxy and client.proxy.login),
        "authority": client.authority,
        "insecure": client.insecure,
        "published": None if result.step else published(client),
    }
    if not (credential := client.credentials.latest):
        return access
    end = credential.expires
    return {
        **access,
        "credential": credential.source,
        "expires": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(end)) if end else None,
        "expired": end is not None and end < time.time(),
        "runs_out": credential.runs_out_before(time.time() + minutes * 60),
    }


def repaired(client: Client, servers: Sequence[Address], proxy_url: str | None) -> tuple[Rewrite, Client]:
    """The file that defines the context's cluster, with a route that works, and the client that it then gives."""
    cluster = client.selection.cluster
    if cluster.place not in client.selection.files:
        raise StepError(f"The route comes from {cluster.place}, so there is no file to repair.")
    file = Rewrite(cluster.place)
    if examine(client).route_works:
        return file, client
    if client.insecure:
        raise StepError("With insecure-skip-tls-verify, nothing can show that another address is the same cluster.")
    route = find_route(client, servers, proxy_url)
    file.set(cluster, f"cluster {client.selection.cluster_name}", route)
    return file, client.with_cluster(route)


def administrator(text: str, place: str, seconds: float) -> Client:
    """A node's admin.conf, less any command or path in it: a node must not make the controller run or read things."""
    config = Config()
    config.add(text, place)
    admin = config.select(None)

    def only(entry: Field, *keys: str) -> Field:
        try:
            return Field({key: entry[key].required() for key in keys}, place, entry.path)
        except ApiwireError as error:
            raise InputError(f"{error}; only an admin.conf with its certificates embedded can be exported") from None

    chosen = Selection(
        admin.files,
        admin.context_name,
        only(admin.context, "cluster", "user"),
        only(admin.cluster, "server", "certificate-authority-data"),
        only(admin.user, "client-certificate-data", "client-key-data"),
    )
    return Client(chosen, os.environ, seconds)


def chosen_proxy(variables: Mapping[str, Any]) -> str | None:
    """None where the operator named no proxy, and empty where they chose `none`."""
    text = as_text(lookup(variables, _PROXY) or "", _PROXY)
    if text in ("", "none"):
        return "" if text else None
    try:
        parse_proxy(text, "proxy-url")
    except InputError as error:
        raise VariableError(_PROXY, f"must be `none` or a proxy's URL: {error}") from None
    return text


def look_at_kubeconfig(settings: Settings) -> dict[str, Any]:
    try:
        client = _client(settings)
        access = _access(client, settings.access_minutes)
    except InputError as error:
        return dict(Access(step="kubeconfig", detail=str(error), route_works=True))
    if access["files"]:
        access["package"] = ask_package(access["files"], settings.context, os.environ)
    return dict(access)


def change_kubeconfig(
    settings: Settings, variables: Mapping[str, Any], spec: Mapping[str, Any], write: bool
) -> dict[str, Any]:
    """Repair or export, towards `chosen` or else one of the `known` addresses."""
    try:
        return dict(_change(settings, variables, spec, write))
    except ApiwireError as error:
        return {"error": str(error)}


def _change(settings: Settings, variables: Mapping[str, Any], spec: Mapping[str, Any], write: bool) -> Change:
    chosen, known = ([parse_server(text) for text in spec[key]] for key in ("chosen", "known"))
    proxy = chosen_proxy(variables)
    source = _source(settings, variables)
    # Without a CA of the cluster's own, any server with a public certificate would pass for it.
    known = known if source.authority else []
    if settings.access_export:
        own = [source.server.address]
        # A node's server is for use inside, but the operator's is known to work for them.
        servers = chosen or (known + own if settings.access_from else own + known)
        name, minutes = settings.access_name, settings.access_minutes
        file, client = export(source, settings.access_export, name, servers, proxy, minutes)
    else:
        file, client = repaired(source, chosen or known, proxy)
    seen = _access(client, settings.access_minutes)
    backup = file.write(spec["run_id"], private=bool(settings.access_export)) if write and file.fields else None
    fields = [ChangedField(name=name, before=before, after=after) for name, (before, after) in file.fields.items()]
    steps = [{"changed": write and bool(fields)}]
    return {"path": file.path, "fields": fields, "backup": backup, "seen": seen, "steps": steps}


def _source(settings: Settings, variables: Mapping[str, Any]) -> Client:
    if not (host := settings.access_from):
        return _client(settings)
    fetched = variables["hostvars"][host].get("_access_admin_conf") or {}
    if "content" not in fetched:
        why = (str(fetched.get("msg") or "").strip().splitlines() or ["it was not fetched"])[-1]
        raise InputError(f"Cannot read admin.conf on {host}: {why}")
    return administrator(decode(base64.b64decode(fetched["content"])), f"admin.conf on {host}", settings.timeout)


def probe_external(settings: Settings, address: str, authority: str) -> dict[str, Any]:
    """Verify an external address with the cluster's CA, through the operator's proxy if there is one."""
    cluster = {
        "server": f"https://{address}",
        "certificate-authority-data": embed(authority),
        "proxy-url": _proxy_url(settings, authority),
    }
    nothing = Field(None, "")
    selection = Selection((), "", nothing, Field(cluster, "apiwire_external_endpoints"), nothing)
    client = Client(selection, os.environ, settings.timeout)
    return {**asdict(reach(client)), "proxy": _shown(client.proxy)}


def _proxy_url(settings: Settings, authority: str) -> str:
    """That of the context in use, unless it is for another cluster."""
    with contextlib.suppress(ApiwireError):
        cluster = selected(settings.kubeconfig or None, settings.context or None).cluster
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
        client = _client(settings)
    proxy = client.proxy_for(target) if client else choose_proxy(target, "", os.environ)
    result: dict[str, Any] = {"server": target.url, "proxy": _shown(proxy), "addresses": [], "attempts": []}
    if not proxy:
        try:
            with at_step("resolve", f"cannot resolve {target.host}"):
                result["addresses"] = resolve(target.host, seconds)
        except ConnectError as error:
            return {**result, "attempts": [failed({"stage": "resolve"}, error)]}
    if spec.get("resolve_only") or not set(result["addresses"]).isdisjoint(spec.get("never", ())):
        return result
    way = partial(client.stream_to, target) if client else partial(connect, target, proxy, seconds, _secure_proxy)
    attempt = try_tls(way, client_context(), target, target.host)
    if proxy and "reason" in attempt:
        attempt["reason"] = "other"  # A refusal or a time-out may be the proxy's own.
    return {**result, "attempts": [attempt]}


def operator_route(settings: Settings) -> dict[str, Any]:
    """Where the operator's kubeconfig leads, and whether it gets there. The proxy is given without its login."""
    client = _client(settings)
    return {
        "server": str(client.server),
        "proxy": _shown(client.proxy),
        "works": reach(client).route_works,
    }
