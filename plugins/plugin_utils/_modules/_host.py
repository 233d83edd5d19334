"""What the public modules ask of their one place: the task's host, or the controller if a kubeconfig was given."""

from __future__ import annotations

from typing import Any

from ...module_utils._errors import InputError
from .._address import Address
from .._certificates.x509 import Certificate, read_certificates
from .._cluster.cluster import Cluster
from .._cluster.wants import Want
from .._cluster.wire import Reach, Trust, judge_probe
from .._context import Context
from .._rounds import CONTROLLER, Conversation, Round
from .._snapshot import Snapshot

# Enough connections to meet each of three backends behind most load balancers.
SAMPLES = 12


def place_of(context: Context) -> str:
    return next(iter(context.hosts), CONTROLLER)


def _ask(context: Context, readings: dict[str, dict[str, Any]]) -> Conversation[dict[str, Any]]:
    """The whole reply. A reading that fails is an error, since a module has no `unknown` to report."""
    place = place_of(context)
    (replies,) = yield [Round("Read", {place: {"readings": readings}})]
    for found in (replies[place], *replies[place].get("readings", {}).values()):
        if "error" in found:
            raise InputError(found["error"])
    return replies[place]


def take(context: Context, **spec: Any) -> Conversation[dict[str, Any]]:
    """One reading."""
    reply = yield from _ask(context, {"it": spec})
    return dict(reply["readings"]["it"])


def look(context: Context, queries: list[Want] | None = None) -> Conversation[Cluster]:
    """The cluster as far as this place's own files, and these API queries, show it."""
    place = place_of(context)
    readings: dict[str, dict[str, Any]] = {"survey": {"op": "survey", "samples": 1, "servers": []}}
    if place == CONTROLLER:
        readings = {"operator": {"op": "operator"}}
    if queries:
        readings["query"] = {"op": "query", "queries": {want.name: want.spec for want in queries}}
    reply = yield from _ask(context, readings)
    found = reply["readings"]
    if layout := found.get("survey", {}).get("other_layout"):
        raise InputError(f"{place} is a {layout} node, whose files this collection does not understand")
    snapshot = Snapshot(reply["at"], {place: found}, {place: {"not_running": reply["not_running"]}})
    if answer := found.pop("query", None):
        snapshot.api = {"via": place, "server": answer["server"], "identity": answer["identity"]}
        snapshot.objects = answer["results"]
    for result in snapshot.objects.values():
        if "error" in result:
            raise InputError(result["error"])
    return Cluster(context, snapshot)


def authority_at(context: Context, path: str) -> Conversation[tuple[Certificate, ...]]:
    found = yield from take(context, op="certificate", path=path)
    return read_certificates(found["pem"], path)


def dial(
    context: Context, address: Address, authority: tuple[Certificate, ...], name: str | None, **more: Any
) -> Conversation[Reach]:
    """How an address answers a client that trusts `authority`. A refused credential is no fault of the address."""
    spec = {"op": "probe", "server": address.url, "server_name": name, "samples": SAMPLES, **more}
    found = yield from take(context, **spec)
    return judge_probe(found, address, name or address.host, Trust(authority, (), context.started), False)


def absolute(path: str, option: str) -> str:
    if not path.startswith("/"):
        raise InputError(f"{option} must be an absolute path on the host, not {path!r}")
    return path
