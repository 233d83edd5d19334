"""The work of the `access` job that touches files and the network. What it returns is plain JSON with no secret."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from ...module_utils._errors import ApiwireError, InputError, StepError
from .._address import Address
from .._formats._fields import Field
from .client import Client
from .config import Config, Selection, load
from .examine import examine
from .export import export
from .published import published
from .rewrite import Rewrite
from .routes import find_route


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
