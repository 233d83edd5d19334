"""The controller's answers about access from outside.

A proxy's password and an administrator's key are taken from the variables here, at the moment of use, since requests
and replies are stored on disk.
"""

from __future__ import annotations

import base64
import contextlib
import os
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from ...module_utils._edits import decode, encode
from ...module_utils._errors import ApiwireError, InputError
from .._address import parse_server
from .._formats._fields import Field
from .._formats.proxy_variables import parse_proxy
from .._settings import Settings
from .._values import VariableError, as_text, lookup
from .access import Operator, administrator, exported, look, look_at, mended
from .client import Client, authority_in, same_authority
from .config import Selection, load
from .examine import reach

_PROXY = "apiwire_access_proxy_url"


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
        "certificate-authority-data": base64.b64encode(encode(authority)).decode(),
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
