"""What a connection from a host meets."""

import ipaddress
from dataclasses import dataclass, replace
from functools import cache
from urllib.parse import urlsplit

from . import pki
from .texts import HOSTS

SERVICE = "10.96.0.1:443"
SERVICE_SLICE = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes"


@dataclass(frozen=True)
class Answer:
    """How far a connection gets, in the fields of a probe's attempt."""

    stage: str = "done"
    reason: str | None = None
    detail: str | None = None
    certificate: str | None = None
    status: int | None = None
    backend: str | None = None
    anonymous: bool | None = None
    late: bool | None = None
    mtu: int | None = None
    # An API server's: the seconds by which its clock is ahead.
    clock: float | None = None


REFUSED = Answer("connect", "refused", "Connection refused")
NO_ROUTE = Answer("connect", "no-route", "No route to host")
NO_NETWORK = Answer("connect", "no-route", "Network is unreachable")
DROPPED = Answer("connect", "timeout", "timed out", late=True)
SILENT = Answer("tls", "timeout", "timed out", late=True)
EOF = Answer("tls", "tls", "UNEXPECTED_EOF_WHILE_READING")
PLAIN_HTTP = Answer("tls", "tls", "WRONG_VERSION_NUMBER")
# An API server fills in the rest of these.
WELL, LATE = Answer(), Answer(late=True)
HANGS = Answer("http", "timeout", "timed out", late=True)


def serving(pair, status=200, **fields):
    """A server that is not one of the cluster's processes."""
    return Answer(certificate=pair.certificate, status=status, **fields)


@cache
def split(server):
    url = urlsplit(server if "://" in server else f"https://{server}")
    return url.hostname.rstrip("."), url.port or 443


@cache
def _is_ip(name):
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def resolve(cluster, host, name):
    if _is_ip(name):
        return [name]
    lines = (line.partition("#")[0].split() for line in host.text(HOSTS).splitlines())
    pinned = [words[0] for words in lines if name in words[1:]]
    return pinned or host.dns.get(name, cluster.dns.get(name, []))


def _api_server(node, process, client):
    if client is None:
        status = 403
    else:
        status = 200 if pki.is_trusted(client, process.client_ca) and pki.is_in_date(client) else 401
    for answer in process.answers or [WELL]:
        if answer.stage in ("http", "done"):
            answer = replace(answer, certificate=process.certificate)
        if answer.stage == "done":
            answer = replace(answer, status=answer.status or status, clock=node.clock)
            if answer.status == 200:
                advertised = f"{process.flags['advertise-address']}:{process.flags['secure-port']}"
                answer = replace(answer, backend=advertised)
            elif answer.status == 403 and client is None:
                answer = replace(answer, anonymous=True)
        yield answer


def _forward(cluster, host, backends, client):
    """A load balancer passes over a backend that it cannot connect to, and closes the connection if none is left."""
    answers = []
    for backend in backends:
        if isinstance(backend, Answer):
            answers.append(backend)
        else:
            answers += [answer for answer in dial(cluster, host, backend, client) if answer.stage != "connect"]
    return answers or [EOF]


def _on_host(cluster, node, ip, port, client):
    for process in node.processes.values():
        if any(port == at and address in (ip, "::", "0.0.0.0") for address, at in process.listens):
            if process.name == "apiserver":
                return list(_api_server(node, process, client))
            return _forward(cluster, node, process.upstreams, client)
    return [REFUSED]


def _service(cluster, host, client):
    published = cluster.objects.get(SERVICE_SLICE, {"endpoints": []})
    ips = [ip for endpoint in published["endpoints"] for ip in endpoint["addresses"]]
    answers = [answer for ip in ips for answer in connect(cluster, host, ip, published["ports"][0]["port"], client)]
    return answers or [REFUSED]


def connect(cluster, host, ip, port, client=None):
    """The answers that connections get in turn. `client` is the certificate that they present."""
    for routes in (cluster.passing.get(host.name, {}), host.routes, cluster.routes):
        if (ip, port) in routes:
            return _forward(cluster, cluster.controller, routes[ip, port], client)
    if (ip, port) == split(SERVICE):
        return _service(cluster, host, client)
    if ip == "::1" or ip.startswith("127."):
        return _on_host(cluster, host, ip, port, client)
    for node in cluster.hosts.values():
        if ip in node.interfaces:
            return _on_host(cluster, node, ip, port, client)
    return [REFUSED if any(ip == known for known, _ in cluster.routes) else NO_ROUTE]


def dial(cluster, host, server, client=None):
    name, port = split(server)
    return [answer for ip in resolve(cluster, host, name) for answer in connect(cluster, host, ip, port, client)]
