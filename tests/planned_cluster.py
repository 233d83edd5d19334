"""The snapshot of a cluster that was built from a plan, with a probe of every address that a node could be given."""

import base64
import datetime
import time
from dataclasses import dataclass, field
from functools import cache
from ipaddress import ip_address

import yaml
from ansible_collections.apiwire.k8s.plugins.plugin_utils._base.address import as_ip, parse_server
from ansible_collections.apiwire.k8s.plugins.plugin_utils._base.settings import read_settings
from ansible_collections.apiwire.k8s.plugins.plugin_utils._checks.registry import read_cluster
from ansible_collections.apiwire.k8s.plugins.plugin_utils._cluster.cluster import CONFIGMAPS
from ansible_collections.apiwire.k8s.plugins.plugin_utils._cluster.context import Context
from ansible_collections.apiwire.k8s.plugins.plugin_utils._cluster.snapshot import Snapshot
from ansible_collections.apiwire.k8s.plugins.plugin_utils._installers.registry import read_declared
from ansible_collections.apiwire.k8s.plugins.plugin_utils._plan.plan import endpoint_plan
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from lab.bystanders import NGINX, proxy_config

BALANCER, DEAD = "192.0.2.100", "https://192.0.2.250:6443"
_KEY = ec.generate_private_key(ec.SECP256R1())
_LOOPBACK = ("localhost", "127.0.0.1")


@cache
def _certificate(names=()):
    """With no names, the CA's."""
    now, name = datetime.datetime.now(datetime.timezone.utc), x509.Name.from_rfc4514_string
    listed = [x509.IPAddress(ip_address(one)) if as_ip(one) else x509.DNSName(one) for one in names]
    builder = x509.CertificateBuilder(
        name("CN=kubernetes"),
        name("CN=kube-apiserver" if names else "CN=kubernetes"),
        _KEY.public_key(),
        x509.random_serial_number(),
        now - datetime.timedelta(days=1),
        now + datetime.timedelta(days=300),
    ).add_extension(x509.SubjectAlternativeName(listed) if names else x509.BasicConstraints(True, None), False)
    return builder.sign(_KEY, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()


@cache
def _kubeconfig(server):
    authority = base64.b64encode(_certificate().encode()).decode()
    return yaml.safe_dump(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "c", "cluster": {"server": server, "certificate-authority-data": authority}}],
            "users": [{"name": "u", "user": {}}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "x",
        }
    )


def _kubeadm(kind, **settings):
    return yaml.safe_dump({"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": kind, **settings})


def _file(kind, text):
    return {"kind": kind, "text": text, "digest": "", "changed": 0}


@dataclass
class Built:
    plan: dict
    addresses: dict
    port: int
    kubernetes_version: str
    # The hosts with a proxy on loopback.
    proxied: list
    # Other addresses at which the load balancer answers.
    listening: list = field(default_factory=list)

    @property
    def control_plane(self):
        return [host for host, entry in self.plan["hosts"].items() if entry["role"] == "control_plane"]

    def planned(self):
        """By host and client, what the filters give. A shared value has no host."""
        servers = {
            (host, client.replace("_", "-")): server
            for host, entry in self.plan["hosts"].items()
            for client, server in entry["servers"].items()
        }
        endpoint = f"https://{self.plan['control_plane_endpoint']}"
        return {**servers, (None, "kube-proxy"): self.plan["kube_proxy_server"], (None, "cluster-info"): endpoint}

    def _answers(self, host, address):
        """The node whose API server is met there."""
        own = {self.addresses[one]: one for one in self.control_plane}
        if address.host in _LOOPBACK and address.port == self.port:
            return host if host in self.control_plane else self.control_plane[-1] if host in self.proxied else None
        if address.host in own:
            return own[address.host] if address.port == self.port else None
        return (
            self.control_plane[-1] if str(address) in (self.plan["control_plane_endpoint"], *self.listening) else None
        )

    def _probe(self, host, server):
        address = parse_server(server)
        ip = address.host if as_ip(address.host) else "127.0.0.1" if address.is_loopback else BALANCER
        attempt = {"stage": "connect", "reason": "refused"}
        if met := self._answers(host, address):
            attempt = {"stage": "done", "status": 200, "certificate": self._serving(met)}
        attempts = [{**attempt, "address": ip, "count": 1}]
        return {"server": server, "identity": "none", "addresses": [ip], "attempts": attempts}

    def _serving(self, host):
        return _certificate(tuple(self.plan["hosts"][host]["cert_sans"]))

    def _survey(self, host, servers):
        kubespray, endpoint = self.plan["installer"] == "kubespray", self.plan["control_plane_endpoint"]
        own = {client: server for (place, client), server in servers.items() if place == host}
        paths = {client: f"/etc/kubernetes/{client}.conf" for client in own}
        files = {paths[client]: _file("kubeconfig", _kubeconfig(server)) for client, server in own.items()}
        survey = {"hostname": host, "kubeconfigs": paths, "own_server": None, "certificates": {}, "processes": []}
        if host in self.control_plane:
            path = f"/etc/kubernetes/{'ssl' if kubespray else 'pki'}/apiserver.crt"
            flags = {"advertise-address": self.addresses[host], "secure-port": str(self.port), "tls-cert-file": path}
            survey["processes"] = [{"name": "apiserver", "started": 0, "flags": flags, "listens": []}]
            survey["certificates"] = {path: {"pem": self._serving(host)}}
            survey["own_server"] = f"https://127.0.0.1:{self.port}"
        elif kubespray:
            join = _kubeadm("JoinConfiguration", discovery={"bootstrapToken": {"apiServerEndpoint": endpoint}})
            files["/etc/kubernetes/kubeadm-client.conf"] = _file("kubeadm", join)
        upstreams = [f"{self.addresses[one]}:{self.port}" for one in self.control_plane]
        if host in self.proxied:
            files[NGINX] = _file("proxy", proxy_config(NGINX, self.port, upstreams))
        possible = [*upstreams, *self.listening, *(f"{name}:{self.port}" for name in _LOOPBACK)]
        probed = {*servers.values(), *self.planned().values(), *(f"https://{one}" for one in possible)}
        return {
            **survey,
            "files": {path: {**found, "real": path} for path, found in files.items()},
            "probes": [self._probe(host, server) for server in probed],
            "runs": [],
            "time": time.time(),
        }

    def cluster(self, servers, variables, limit=None, job="repair", **context):
        """As a run would read it, with these servers in its clients' files."""
        hosts = {host: entry["role"] for host, entry in self.plan["hosts"].items() if not limit or host in limit}
        snapshot = Snapshot(time.time(), {host: {"survey": self._survey(host, servers)} for host in hosts})
        if "control_plane" in hosts.values():
            recorded = {"controlPlaneEndpoint": self.plan["control_plane_endpoint"]}
            texts = {name: _kubeconfig(servers[None, name]) for name in ("kube-proxy", "cluster-info")}
            texts["kubeadm-config"] = _kubeadm(
                "ClusterConfiguration", kubernetesVersion=f"v{self.kubernetes_version}.1", **recorded
            )
            for name, (_, key) in CONFIGMAPS.items():
                snapshot.objects[name] = {"object": {"data": {key: texts[name]}, "digests": {key: ""}}}
            snapshot.objects["nodes"] = {"items": [self._node_object(host) for host in self.plan["hosts"]]}
        read = {"settings": read_settings(variables), "declared": read_declared(variables), "hosts": hosts}
        return read_cluster(Context(job, snapshot.time, **read, **context), snapshot)

    def _node_object(self, host):
        labels = {"node-role.kubernetes.io/control-plane": ""} if host in self.control_plane else {}
        return {
            "metadata": {"name": host, "labels": labels},
            "status": {"addresses": [{"address": self.addresses[host]}]},
        }


def build(installer, variables, release=("2.31", "1.34"), control_plane=3, workers=2, port=6443):
    """The cluster, and the variables that all its hosts share."""
    groups = {
        "kube_control_plane": [f"cp{number + 1}" for number in range(control_plane)],
        "kube_node": [f"w{number + 1}" for number in range(workers)],
    }
    hosts = [*groups["kube_control_plane"], *groups["kube_node"]]
    addresses = {host: f"192.0.2.{number}" for number, host in enumerate(hosts, 11)}
    shared = {**variables, "kube_apiserver_port" if installer == "kubespray" else "apiwire_api_port": port}
    hostvars = {host: {**shared, "ip": addresses[host], "ansible_hostname": host} for host in hosts}
    plan = endpoint_plan(
        hostvars, groups, installer=installer, installer_version=release[0], kubernetes_version=release[1]
    )
    assert [problem for problem in plan["problems"] if problem["severity"] == "error"] == []
    return Built(plan, addresses, port, release[1], groups["kube_node"] if plan["local_proxy_port"] else []), shared
