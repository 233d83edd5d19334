"""The search of all ConfigMaps and workloads: what it is asked to look for, and its result."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import cast

from ....module_utils._errors import InputError
from ....module_utils._search import Mention, SearchResult
from ..._base.address import Address, parse_server, split_address
from ..._cluster.cluster import Cluster, derived
from ..._cluster.owners import OWNER_FIELDS
from ..._cluster.requests import Request
from ..._cluster.runs import runs

_FIRST, _AGAIN = "search", "search again"


@derived
def left_by_moves(cluster: Cluster) -> list[Address]:
    """The addresses that the journal shows clients to have left. Some may be in use again."""
    moves = (run for run in runs(cluster) if run.get("job") == "migrate" and run["state"] in ("started", "finished"))
    return list(dict.fromkeys(parse_server(server) for run in moves for server in run.get("left", [])))


def _given(cluster: Cluster) -> list[str]:
    declared = cluster.context.declared
    given = list(declared.external_endpoints)
    for written in filter(None, (declared.endpoint, declared.loopback_endpoint)):
        with suppress(InputError):
            given += [written] if split_address(written)[1] else []
    # With the API alone, the kubeconfig's server may be all that shows the endpoint.
    return [*given, cluster.snapshot.api["server"]] if not cluster.nodes and "server" in cluster.snapshot.api else given


def _request(place: str, name: str, addresses: list[str]) -> Request:
    return Request(place, name, {"op": "search", "addresses": addresses, "owner_fields": OWNER_FIELDS}, optional=True)


def collect_search(cluster: Cluster) -> Iterator[Request]:
    # Before any has answered, this is the node that is asked for the API's objects.
    first = next((host for host, role in cluster.context.hosts.items() if role != "worker"), None)
    if not (place := cluster.snapshot.api.get("via") or (None if cluster.snapshot.readings else first)):
        return
    yield _request(place, _FIRST, _given(cluster))
    # A node that joined after a move does not have it in its journal.
    searched = (cluster.reading(place, _FIRST) or {}).get("addresses")
    if searched is not None and not {str(address) for address in left_by_moves(cluster)} <= set(searched):
        yield _request(place, _AGAIN, [*_given(cluster), *map(str, left_by_moves(cluster))])


def _reading(cluster: Cluster) -> dict[str, object]:
    place = cluster.snapshot.api.get("via", "")
    return cluster.reading(place, _AGAIN) or cluster.reading(place, _FIRST) or {}


def search_result(cluster: Cluster) -> SearchResult | None:
    reading = _reading(cluster)
    return cast(SearchResult, reading) if "mentions" in reading else None


def search_error(cluster: Cluster) -> str | None:
    return cast("str | None", _reading(cluster).get("error"))


def mentions(cluster: Cluster) -> list[Mention]:
    result = search_result(cluster)
    return result["mentions"] if result else []
