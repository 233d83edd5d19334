"""Running pods, and the keys of service account tokens.

A cluster has neither until `run_pod` or `set_keys` is applied with `then`. A pod's connections meet what its node's
do, unless the test says otherwise.
"""

import base64
import hashlib
from dataclasses import dataclass, field, replace

from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from . import pki, wire
from .api import resource
from .host import BUILT

ISSUER = "https://kubernetes.default.svc.cluster.local"
KEY_FILE, SIGNING_FILE = "/etc/kubernetes/pki/sa.pub", "/etc/kubernetes/pki/sa.key"
POD_ADDRESS = "10.244.1.5"
NO_BLOCKS = {"blocks": [], "tools": ["iptables"]}


def _public(key, encoding):
    return pki.parse(pki.issue(key).certificate).public_key().public_bytes(encoding, PublicFormat.SubjectPublicKeyInfo)


def key_id(key):
    """A key is known by any name that a test gives it."""
    return base64.urlsafe_b64encode(hashlib.sha256(_public(key, Encoding.DER)).digest()).decode().rstrip("=")


@dataclass
class Pod:
    name: str
    # By address, what its connections meet where that is not what its node's do. "all" stands for every address.
    meets: dict = field(default_factory=dict)
    intercepted: bool = False
    service: str = wire.SERVICE
    ca: str = pki.CA.certificate
    key: str = "first"
    issuer: str = ISSUER


def run_pod(cluster, hosts, name="default/app", labels=None, suffix=None, **fields):
    """The pod's name ends in `suffix`, or else in its node's. The keywords are fields of Pod."""
    for host in hosts.split():
        cluster[host].pods.append(Pod(f"{name}-{suffix or host}", **fields))
        cluster.add(resource("v1", "Pod", f"{name}-{suffix or host}", labels, spec={"nodeName": host}))


def set_keys(cluster, hosts, signs="first", accepts="first", serves=None, changed=BUILT):
    """Each names keys with spaces between them. `serves` is what the process has loaded, or "" if it publishes none."""

    def file(path, keys):
        pems = [_public(key, Encoding.PEM).decode() for key in keys.split()]
        return {"path": path, "keys": pems, "changed": changed, "length": len("".join(pems)), "digest": "0" * 64}

    reading = {"signing": [file(SIGNING_FILE, signs)], "verifying": [file(KEY_FILE, accepts)]}
    if serves != "":
        reading["served"] = [key_id(key) for key in (serves or accepts).split()]
    for host in hosts.split():
        cluster[host].token_keys = reading


def _probe(cluster, host, pod, server, samples=1):
    spec = {"server": server, "credential": host.kubeconfigs.get("kubelet"), "samples": samples}
    if pod:
        meets = {wire.split(address): answer for address, answer in pod.meets.items() if address != "all"}
        routes = {**host.routes, **{address: (answer,) for address, answer in meets.items()}}
        if "all" in pod.meets:
            routes[wire.split(server)] = (pod.meets["all"],)
        host = replace(host, routes=routes)
    return cluster.readings["probe"](cluster, host, spec)


def _answers(probe):
    return ["status" in attempt for attempt in probe["attempts"]]


def read_pods(cluster, host, spec):
    if not host.pods:
        return {}
    if not (spec.get("service") or host.pods[0].service):
        return {"service": ""}
    service, probes = spec.get("service") or f"https://{host.pods[0].service}", []
    for pod in host.pods:
        probe = _probe(cluster, host, pod, service, spec["samples"])
        probes.append({"pod": pod.name, "probe": probe, "intercepted": pod.intercepted})
        if any(_answers(probes[0]["probe"])):
            break
    credentials = [
        {"ca": pod.ca, "token": {"key_id": key_id(pod.key), "issuer": pod.issuer}}
        for pod in host.pods
        if f"https://{pod.service}" == service
    ]
    reading = {"service": service, "credentials": credentials, "probes": probes}
    if not all(_answers(probes[0]["probe"])):
        reading["from_node"] = _probe(cluster, host, None, service, spec["samples"])
    return reading


def trace_route(cluster, host, spec):
    pod = next((pod for pod in host.pods if pod.name == spec["pod"]), None)
    return {
        "service": _probe(cluster, host, pod, spec["service"], spec["samples"]),
        "endpoints": {
            url: {"from_client": _probe(cluster, host, pod, url), "from_node": _probe(cluster, host, None, url)}
            for url in spec["endpoints"]
        },
        "client_address": POD_ADDRESS if pod else host.address,
        "node_address": host.address,
        "forwarding": host.forwards,
        "firewall": cluster.readings["firewall"](cluster, host, spec),
    }


READINGS = {
    "pods": read_pods,
    "pod_route": trace_route,
    "token_keys": lambda cluster, host, spec: host.token_keys,
}
