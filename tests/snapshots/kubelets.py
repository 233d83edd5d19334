"""What an API server meets when it calls a kubelet. The collection's own code makes the calls."""

import json
from dataclasses import dataclass, field, replace

from ansible_collections.apiwire.k8s.plugins.module_utils._kubelet_calls import (
    DEFAULT_TYPES,
    Caller,
    is_tunnelled,
    target_of,
)

from . import pki, texts, wire
from .api import Api
from .product import ApiError

CONFIG, FLAGS_FILE = "/var/lib/kubelet/config.yaml", "/var/lib/kubelet/kubeadm-flags.env"
CLIENT_CA = f"{texts.PKI}/ca.crt"


@dataclass
class Kubelet:
    """How a host's kubelet serves."""

    # None for the one that it makes itself, and empty while it waits for one.
    certificate: str | None = None
    client_ca: str = pki.CA.certificate
    allows_anonymous: bool = False
    # The users whom no role allows.
    forbidden: tuple = ()
    says_its_name: bool = True
    # Whether it can ask the API server about its caller, and whether it answers that caller in time.
    can_authorize: bool = True
    is_prompt: bool = True
    # Fields of its configuration.
    settings: dict = field(default_factory=lambda: {"authentication.x509.clientCAFile": CLIENT_CA})
    # What its unit's IPAddressDeny keeps out.
    denied: tuple = ()


def kubelet(cluster, hosts, **fields):
    """A change for `Cluster.then`."""
    for name in hosts.split():
        cluster[name].kubelet = replace(_kubelet(cluster[name]), **fields)


def _kubelet(host):
    return vars(host).get("kubelet") or Kubelet()


def _served(host):
    if (certificate := _kubelet(host).certificate) is not None:
        return certificate
    own_ca = pki.authority(f"{host.name}-ca@1")
    return pki.issue(f"{host.name}@1", own_ca, sans=(host.name,), usage=pki.SERVER).certificate


def _status(own, client):
    if not (client and pki.is_trusted(client, own.client_ca) and pki.is_in_date(client)):
        return 403 if own.allows_anonymous else 401
    return 403 if pki.parse(client).subject.rfc4514_string().removeprefix("CN=") in own.forbidden else 200


def _meet(cluster, server, ip, port, routes):
    """The answer, and the host whose kubelet gives it."""
    for table in routes:
        if (ip, port) in table:
            return table[ip, port][0], None
    near = [server] if ip.startswith("127.") or ip in server.interfaces else []
    host = next(iter(near or [host for host in cluster.hosts.values() if ip in host.interfaces]), None)
    if not host:
        return wire.NO_ROUTE, None
    listens = host.processes["kubelet"].listens if "kubelet" in host.processes else []
    if not any(at == port and address in (ip, "::") for address, at in listens):
        return wire.REFUSED, None
    if server.address in _kubelet(host).denied:
        return wire.DROPPED, None
    if not _served(host):
        return wire.Answer("tls", "tls", "TLSV1_ALERT_INTERNAL_ERROR"), None
    client = server.text(server.api_server_flags[0].get("kubelet-client-certificate"))
    return wire.Answer(certificate=_served(host), status=_status(_kubelet(host), client)), host


def _own_failure(status, message):
    return ApiError(message, status, json.dumps({"kind": "Status", "message": message}))


class ApiServer(Api):
    """One host's API server, which passes nodes/proxy on."""

    def __init__(self, cluster, host):
        super().__init__(cluster)
        self.host, self.flags = host, host.api_server_flags[0]
        self.types = self.flags.get("kubelet-preferred-address-types", DEFAULT_TYPES)
        selector = self.flags.get("egress-selector-config-file")
        self.tunnel = bool(selector) and (selector not in host.files or is_tunnelled(host.text(selector)))
        self.authority = host.text(self.flags.get("kubelet-certificate-authority"))

    def _call(self, name):
        cluster, env = self._cluster, self.host.processes["apiserver"].env
        target = target_of(cluster.objects[f"/api/v1/nodes/{name}"], self.types)
        if not target.host:
            raise _own_failure(500, "no preferred addresses found")
        addresses = wire.resolve(cluster, self.host, target.host)
        if not addresses or addresses[0].startswith("127."):
            raise _own_failure(400, "address not allowed")
        if "HTTPS_PROXY" in env and "192.0.2.0/24" not in env.get("NO_PROXY", ""):
            raise _own_failure(503, "error trying to reach service: Forbidden")
        routes = [cluster.routes] if self.tunnel else [self.host.routes, cluster.routes]
        answer, host = _meet(cluster, self.host, addresses[0], target.port, routes)
        if answer.reason == "timeout" or (host and not _kubelet(host).is_prompt):
            raise ApiError("timed out")
        if answer.detail == "TLSV1_ALERT_INTERNAL_ERROR":
            raise _own_failure(503, "error trying to reach service: remote error: tls: internal error")
        if not host:
            raise _own_failure(503, f"error trying to reach service: {answer.detail}")
        served = answer.certificate
        is_valid = pki.is_in_date(served) and target.host in pki.sans_of(served)
        if self.authority and not (is_valid and pki.is_trusted(served, self.authority)):
            raise _own_failure(503, "error trying to reach service: tls: failed to verify certificate: x509: no")
        return answer.status, host

    def request(self, method, path, body=None):
        node, _, asked = path.partition("/proxy/")
        if failure := self._cluster.failures.get("nodes/proxy"):
            raise _own_failure(*failure)
        status, host = self._call(node.rpartition("/")[2])
        if status != 200:
            raise ApiError(path, status, "Unauthorized" if status == 401 else "Forbidden (user=someone)")
        if not _kubelet(host).can_authorize:
            raise ApiError(path, 500, "Authorization error (user=someone)")
        if asked.startswith("healthz"):
            raise ApiError(path, 200, "ok")
        if not _kubelet(host).says_its_name:
            raise ApiError(path, 500, "Internal Error: failed to get node info")
        return {"node": {"nodeName": host.name}}

    def directly(self, target):
        cluster, host = self._cluster, self.host
        addresses = wire.resolve(cluster, host, target.host)
        attempts = [] if addresses else [{"stage": "resolve", "detail": "Name or service not known"}]
        for ip in addresses:
            answer, _ = _meet(cluster, host, ip, target.port, [host.routes, cluster.routes])
            attempts.append({"address": ip, **{key: value for key, value in vars(answer).items() if value}})
        probe = {"server": target.server, "identity": "loaded", "addresses": addresses, "attempts": attempts}
        return {"probe": probe, "source": host.address}


def _running(cluster, host):
    if "apiserver" not in host.processes:
        raise ApiError(f"{host.own_server}: Connection refused")
    return ApiServer(cluster, host)


def calls(cluster, host, spec):
    if not host.own_server:
        return {}
    api = _running(cluster, host)
    made = Caller(api, api.types, None if api.tunnel else api.directly).call_all(0)
    return {**made, "tunnel": api.tunnel, **({"authority": api.authority} if api.authority else {})}


def calls_through_api(cluster, host, spec):
    server = next(host for host in cluster.hosts.values() if "apiserver" in host.processes)
    return Caller(ApiServer(cluster, server), "InternalIP").call_all(0)


def setup(cluster, host, spec):
    own = _kubelet(host)
    return {
        "config": CONFIG,
        "settings": {name: {"value": value, "file": CONFIG} for name, value in own.settings.items()},
        "client_ca": own.client_ca,
        "flag_files": dict.fromkeys(host.processes["kubelet"].flags, FLAGS_FILE),
        "arguments_file": FLAGS_FILE,
        "denied": [source for source in spec["sources"] if source in own.denied],
    }


READINGS = {"kubelet_calls": calls, "kubelet_calls_through_api": calls_through_api, "kubelet_setup": setup}
