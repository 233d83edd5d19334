"""Find the least change to a cluster entry that makes it reach its cluster."""

from __future__ import annotations

from collections.abc import Sequence

from ...module_utils._errors import StepError
from .._address import Address, covers
from .client import Client
from .examine import Verdict, reach

# New values of `server`, `proxy-url` and `tls-server-name`. kubectl takes an empty one for unset.
Route = dict[str, str]

# Failures that another server could mend. After any other, either the proxy is at fault or the server is the right one.
_WRONG_SERVER = ("resolve", "connect", "tunnel", "tls", "certificate")
# Only an API server is given these names, so another server under the same CA cannot pass for one.
_API_NAMES = ("kubernetes", "kubernetes.default.svc")


def find_route(client: Client, servers: Sequence[Address], proxy_url: str | None) -> Route:
    """Keep the entry's server if any proxy reaches it, else take the first of `servers` that verifies.

    `proxy_url` is a proxy to try after the entry's own; an empty one stands for none. Only handshakes are made, so no
    token goes to an address that turns out to be wrong.
    """
    own = client.server
    proxies: list[Route] = [{}] if proxy_url is None else [{}, {"proxy-url": proxy_url}]
    kept: list[Route] = [{}] if own.tls else [{"server": own.address.url}]
    others = [{"server": address.url} for address in dict.fromkeys(servers) if address != own.address]
    failures = []
    for server in kept + others:
        verdicts = []
        for proxy in proxies:
            route, verdict = try_route(client, {**server, **proxy})
            if not verdict.step:
                return route
            verdicts.append(verdict)
        failures += verdicts
        if any(one.names or one.step == "dates" for one in verdicts) or not any(map(_blames_server, verdicts)):
            break
    raise no_route(failures)


def _blames_server(verdict: Verdict) -> bool:
    return verdict.step in _WRONG_SERVER and not verdict.verified


def no_route(failures: Sequence[Verdict]) -> StepError:
    return StepError(f"No route works: {'; '.join(dict.fromkeys(one.detail for one in failures))}.")


def try_route(client: Client, route: Route) -> tuple[Route, Verdict]:
    """The route, with a name override added or dropped if that is all that it lacks, and how it fares."""
    changed = client.with_cluster(route)
    verdict = reach(changed)
    if verdict.step != "name":
        return route, verdict
    if covers(verdict.names, changed.server.address.host):
        name = ""
    # Among the system's CAs, a name other than the server's own would prove nothing.
    elif not (name := next((one for one in _API_NAMES if one in verdict.names and client.authority), "")):
        return route, verdict
    route = {**route, "tls-server-name": name}
    return route, reach(client.with_cluster(route))
