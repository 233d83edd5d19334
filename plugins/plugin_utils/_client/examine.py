"""Follow a context step by step, and find the least change that makes it reach its cluster."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypedDict

from ...module_utils._api import ApiError
from ...module_utils._errors import ApiwireError, StepError
from ...module_utils._parallel import run_all
from ...module_utils._probe import ProbeAttempt, failed
from .._base.address import Address, covers, parse_address, parse_server
from .._base.rounds import CONTROLLER
from .._base.x509 import Certificate
from .._cluster.path import AnyCertificate, Attempt, Fault, Kind, Path, State
from .._formats.fields import Field, host_key
from .._formats.kubeadm import read_kubeadm
from .._formats.kubeconfig import read_kubeconfig
from .._installers.model import CONTROL_PLANE_LABEL
from .client import Client
from .connect import ConnectError, try_tls
from .credentials import LeftToKubectl, Pair

# One connection meets one backend of a load balancer.
SAMPLES = 6
# The steps that a cluster entry decides. The others are the file itself, and those that the user entry decides.
ROUTE_STEPS = ("resolve", "connect", "proxy", "proxy-login", "tunnel", "tls", "certificate", "dates", "name")
_AFTER_HANDSHAKE = {State.WRONG_NAME: "name", State.UNCHECKED: "unchecked"}
KUBEADM_CONFIG = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config"
_CLUSTER_INFO = "/api/v1/namespaces/kube-public/configmaps/cluster-info"
_CONTROL_PLANE = f"/api/v1/nodes?labelSelector={CONTROL_PLANE_LABEL}"
# What a cluster may refuse to show, or may hold in a shape that we do not know.
_UNREADABLE = (ApiwireError, LookupError, TypeError)
# New values of `server`, `proxy-url` and `tls-server-name`. kubectl takes an empty one for unset.
Route = dict[str, str]
# Failures that another server could end. After any other, either the proxy is at fault or the server is the right one.
_WRONG_SERVER = ("resolve", "connect", "tunnel", "tls", "certificate")
# Only an API server is given these SANs, so another server under the same CA cannot pass for one.
_API_NAMES = ("kubernetes", "kubernetes.default.svc")


@dataclass(frozen=True)
class Examination:
    """How far a context gets. Snapshots store its fields."""

    step: str = ""
    """Where it failed. Empty if it works."""
    detail: str = ""
    names: list[str] = field(default_factory=list)
    """The SANs in every certificate that the trusted CA had signed."""
    verified: int = 0
    """How many of the sampled connections were verified in full."""
    user: str = ""

    @property
    def route_works(self) -> bool:
        """A server that verifies on some connections is the right one, with a backend that needs repair."""
        return self.step not in ROUTE_STEPS or self.verified > 0


class Published(TypedDict):
    endpoint: str
    source: str
    hosts: list[str]
    """The control-plane nodes' own addresses."""


@dataclass(frozen=True)
class _HasSan:
    """The handshake has verified the chain and the dates: only it has the system's CAs and the served intermediates."""

    insecure: bool

    def check(self, pem: str, address: Address, name: str) -> tuple[Certificate | None, Fault | None]:
        if self.insecure:
            return None, None
        certificate, fault = AnyCertificate().check(pem, address, name)
        if certificate and not certificate.covers(host_key(name)):
            fault = Fault(State.WRONG_NAME, f"the certificate at {address} is not valid for {name}", name)
        return certificate, fault


def reach(client: Client, pair: Pair | None = None) -> Examination:
    """Make several handshakes, and send no request."""
    try:
        attempts = _probe(client, pair)
    except ApiwireError as error:
        return _failed(error)
    path = Path(Kind.OPERATOR, CONTROLLER, client.server.address, _HasSan(client.insecure), client.verified_name)
    judged = path.judge({"attempts": attempts}).attempts
    served = [set(attempt.certificate.names) for attempt in judged if attempt.certificate and attempt.certificate.names]
    sans = sorted(set.intersection(*served)) if served else []
    if not (failures := [attempt for attempt in judged if _failed_step(attempt)]):
        return Examination(names=sans, verified=SAMPLES)
    first = failures[0]
    share = f" (on {len(failures)} of {SAMPLES} connections)" if len(failures) < SAMPLES else ""
    return Examination(_failed_step(first), (first.detail or first.why) + share, sans, SAMPLES - len(failures))


def _probe(client: Client, pair: Pair | None) -> list[ProbeAttempt]:
    server, context = client.server, client.tls_context(pair, check_name=False)
    way = partial(client.stream_to, server.address, server.tls)

    def attempt() -> ProbeAttempt:
        if server.tls:
            return try_tls(way, context, server.address, client.verified_name)
        with way():
            return {"stage": "done"}

    # Each of the steps has the time-out to itself.
    results = run_all([attempt] * SAMPLES, client.seconds * 5)
    return [failed({"stage": "tls"}, result) if isinstance(result, Exception) else result for result in results]


def _failed_step(attempt: Attempt) -> str:
    return _AFTER_HANDSHAKE.get(attempt.state, "") if attempt.stage == "done" else attempt.stage


def _failed(error: ApiwireError) -> Examination:
    if isinstance(error, ConnectError):
        return Examination(error.stage, str(error))
    if isinstance(error, ApiError):
        return Examination("authentication" if error.status in (401, 403) else "api", str(error))
    return Examination("unchecked" if isinstance(error, LeftToKubectl) else "credential", str(error))


def examine(client: Client) -> Examination:
    """The route is judged first, so that a bad credential does not hide a bad address."""
    try:
        pair, refusal = client.credential().pair, None
    except ApiwireError as error:
        pair, refusal = None, error
    result = reach(client, pair)
    if result.step:
        return result
    try:
        if refusal:
            raise refusal
        return replace(result, user=_whoami(client))
    except ApiwireError as error:
        failure = _failed(error)
        if failure.step == "api" and not client.server.tls:
            return Examination("tls", f"{failure.detail}; the connection has no TLS, as the server lacks https://")
        return replace(result, step=failure.step, detail=failure.detail)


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


def published(client: Client) -> Published | None:
    """None if the cluster names no endpoint."""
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
        return [parse_address(entry["address"], 443).host for node in nodes for entry in node["status"]["addresses"]]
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
        results = []
        for proxy in proxies:
            route, result = try_route(client, {**server, **proxy})
            if not result.step:
                return route
            results.append(result)
        failures += results
        is_ours = any(result.names or result.step == "dates" for result in results)
        if is_ours or not any(map(_blames_server, results)):
            break
    raise no_route(failures)


def _blames_server(result: Examination) -> bool:
    return result.step in _WRONG_SERVER and not result.verified


def no_route(failures: Sequence[Examination]) -> StepError:
    return StepError(f"No route works: {'; '.join(dict.fromkeys(failure.detail for failure in failures))}.")


def try_route(client: Client, route: Route) -> tuple[Route, Examination]:
    """The route, with a name override added or dropped if that is all that it lacks, and how it fares."""
    changed = client.with_cluster(route)
    result = reach(changed)
    if result.step != "name":
        return route, result
    if covers(result.names, changed.server.address.host):
        name = ""
    # Among the system's CAs, a name other than the server's own would prove nothing.
    elif not (name := next((san for san in _API_NAMES if san in result.names and client.authority), "")):
        return route, result
    route = {**route, "tls-server-name": name}
    return route, reach(client.with_cluster(route))
