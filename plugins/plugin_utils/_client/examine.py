"""Follow a context step by step, and find the least change that makes it reach its cluster."""

from __future__ import annotations

import contextlib
import ssl
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ...module_utils._api import ApiError
from ...module_utils._errors import ApiwireError, InputError, StepError
from ...module_utils._parallel import describe, run_all
from .._base.address import Address, canonical_host, covers, parse_address, parse_server
from .._formats.fields import Field
from .._formats.kubeadm import read_kubeadm
from .._formats.kubeconfig import read_kubeconfig
from .._installers.model import CONTROL_PLANE_LABEL
from .client import Client
from .connect import ConnectError
from .credentials import LeftToKubectl

# One connection meets one backend of a load balancer.
SAMPLES = 6
# The steps that a cluster entry decides. The others are the file itself, and those that the user entry decides.
ROUTE_STEPS = ("resolve", "connect", "proxy", "proxy-login", "tunnel", "tls", "certificate", "dates", "name")
_OUT_OF_DATE = (9, 10)  # OpenSSL's X509_V_ERR_CERT_NOT_YET_VALID and X509_V_ERR_CERT_HAS_EXPIRED
KUBEADM_CONFIG = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config"
_CLUSTER_INFO = "/api/v1/namespaces/kube-public/configmaps/cluster-info"
_CONTROL_PLANE = f"/api/v1/nodes?labelSelector={CONTROL_PLANE_LABEL}"
# What a cluster may refuse to show, or may hold in a shape that we do not know.
_UNREADABLE = (ApiwireError, LookupError, TypeError)
# New values of `server`, `proxy-url` and `tls-server-name`. kubectl takes an empty one for unset.
Route = dict[str, str]
# Failures that another server could mend. After any other, either the proxy is at fault or the server is the right one.
_WRONG_SERVER = ("resolve", "connect", "tunnel", "tls", "certificate")
# Only an API server is given these names, so another server under the same CA cannot pass for one.
_API_NAMES = ("kubernetes", "kubernetes.default.svc")


@dataclass(frozen=True)
class Verdict:
    step: str = ""
    """Where it failed. Empty if it works."""
    detail: str = ""
    names: list[str] = field(default_factory=list)
    """The names in every certificate that the trusted CA had signed."""
    verified: int = 0
    """How many of the sampled connections were verified in full."""
    user: str = ""

    @property
    def route_works(self) -> bool:
        """A server that verifies on some connections is the right one, with a backend that needs repair."""
        return self.step not in ROUTE_STEPS or self.verified > 0


def reach(client: Client, pair: tuple[str, str] | None = None) -> Verdict:
    """Make several handshakes, and send no request."""
    # Each of the steps has the time-out to itself.
    results = run_all([partial(_handshake, client, pair)] * SAMPLES, client.seconds * 5)
    verdicts = [one if isinstance(one, Verdict) else _failed(one) for one in results]
    failures = [one for one in verdicts if one.step]
    served = [set(one.names) for one in verdicts if one.names]
    worst = failures[0] if failures else verdicts[0]
    share = f" (on {len(failures)} of {SAMPLES} connections)" if 0 < len(failures) < SAMPLES else ""
    names = sorted(set.intersection(*served)) if served else []
    return Verdict(worst.step, worst.detail + share, names, SAMPLES - len(failures))


def _handshake(client: Client, pair: tuple[str, str] | None) -> Verdict:
    with client.connect(pair, check_name=False) as stream:
        if client.insecure or not isinstance(stream, ssl.SSLSocket):
            return Verdict()
        listed: Any = (stream.getpeercert() or {}).get("subjectAltName", ())
    names = [name for kind, text in listed if kind in ("DNS", "IP Address") and (name := _canonical(text))]
    if covers(names, _canonical(client.verified_name)):
        return Verdict(names=names)
    return Verdict("name", f"the certificate at {client.server.address} is not valid for {client.verified_name}", names)


def _canonical(name: str) -> str:
    with contextlib.suppress(InputError):
        return canonical_host(name)
    return ""


def _failed(error: Exception) -> Verdict:
    if isinstance(error, ConnectError):
        is_dated = error.step == "certificate" and getattr(error.__cause__, "verify_code", 0) in _OUT_OF_DATE
        return Verdict("dates" if is_dated else error.step, str(error))
    if isinstance(error, ApiError):
        return Verdict("authentication" if error.status in (401, 403) else "api", str(error))
    if isinstance(error, LeftToKubectl):
        return Verdict("unchecked", str(error))
    return Verdict("credential" if isinstance(error, ApiwireError) else "tls", describe(error))


def examine(client: Client) -> Verdict:
    """The route is judged first, so that a bad credential does not hide a bad address."""
    try:
        pair, refusal = client.credential().pair, None
    except ApiwireError as error:
        pair, refusal = None, error
    verdict = reach(client, pair)
    if verdict.step:
        return verdict
    try:
        if refusal:
            raise refusal
        return replace(verdict, user=_whoami(client))
    except ApiwireError as error:
        failure = _failed(error)
        if failure.step == "api" and not client.server.tls:
            return Verdict("tls", f"{failure.detail}; the server is dialled without TLS, as it lacks https://")
        return replace(verdict, step=failure.step, detail=failure.detail)


def _whoami(client: Client) -> str:
    api, review = client.api(), {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    try:
        # The server answers this and stores nothing.
        reply = api.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review)
        return str(reply["status"]["userInfo"]["username"])
    except ApiError as error:
        if error.status not in (403, 404, 405):
            raise
    except (LookupError, TypeError):
        pass
    # Kubernetes before 1.28 cannot say who we are, but it shows /api only to a user whom it knows.
    if api.request("GET", "/api").get("kind") != "APIVersions":
        raise ApiError(f"{client.server} is not a Kubernetes API server")
    return ""


def published(client: Client) -> dict[str, Any] | None:
    """The `endpoint`, its `source` and the control plane's own `hosts`. None if the cluster names no endpoint."""
    with contextlib.suppress(*_UNREADABLE):
        text = client.api().request("GET", KUBEADM_CONFIG)["data"]["ClusterConfiguration"]
        if not (endpoint := read_kubeadm(text, "kubeadm-config").control_plane_endpoint):
            return None
        return {"endpoint": endpoint, "source": "kubeadm-config", "hosts": _control_plane(client)}
    with contextlib.suppress(*_UNREADABLE):
        # kubeadm lets only the anonymous user read this, so it serves an operator who is no administrator.
        anonymous = Client(replace(client.selection, user=Field(None, "")), client.environment, client.seconds)
        text = anonymous.api().request("GET", _CLUSTER_INFO)["data"]["kubeconfig"]
        endpoint = str(parse_server(read_kubeconfig(text, "cluster-info").server))
        return {"endpoint": endpoint, "source": "cluster-info", "hosts": []}
    return None


def _control_plane(client: Client) -> list[str]:
    with contextlib.suppress(*_UNREADABLE):
        nodes = client.api().items(_CONTROL_PLANE)
        return [parse_address(one["address"], 443).host for node in nodes for one in node["status"]["addresses"]]
    return []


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
