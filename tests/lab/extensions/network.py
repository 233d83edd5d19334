"""A light lab with Services and pods, in a network namespace that has no route to anything else. Needs root.

The API servers and the EndpointSlice controller are real. A pod is an object with a server in a thread behind its
address, and a forwarder stands in for kube-proxy.
"""

import contextlib
import ctypes
import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from ansible_collections.apiwire.k8s.plugins.module_utils._api import ApiError, node_api

from ..light import LightLab
from ..light.forwarder import Forwarder
from ..system import LabError, run, wait_for, write
from . import objects
from .server import AUTHENTICATION, Server

_CLONE_NEWNET = 0x40000000
_CALLERS = ("ValidatingWebhookConfiguration", "MutatingWebhookConfiguration", "CustomResourceDefinition", "APIService")
NO_ROUTE = "10.250.0.1"


@contextlib.contextmanager
def _own_network():
    """Move this thread, and all that it starts meanwhile, to where pods' and Services' addresses are local."""
    if os.geteuid():
        pytest.skip("network namespaces need root")
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as usual:
        if libc.unshare(_CLONE_NEWNET):
            raise LabError(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")
        try:
            routes = [f"route add local {network} dev lo" for network in ("10.96.0.0/12", "10.244.0.0/16")]
            run("ip", "-batch", "-", input="\n".join(["link set lo up", *routes, ""]))
            yield
        finally:
            libc.setns(usual.fileno(), _CLONE_NEWNET)


@contextlib.contextmanager
def pod_network(workers=0):
    with _own_network(), LightLab(cp=2, workers=workers) as lab:
        manifest = "/etc/kubernetes/manifests/kube-controller-manager.yaml"
        lab.replace_in_file(
            "cp1", manifest, "bootstrapsigner,tokencleaner", "endpointslice,endpoint,endpointslicemirroring"
        )
        lab.replace_in_file("cp1", manifest, "--leader-elect=true", "--leader-elect=false")
        lab.pod("cp1", "kube-controller-manager").start()
        network = PodNetwork(lab)
        try:
            yield network
        finally:
            network.clear()


def path_of(item):
    api, namespace = item["apiVersion"], item["metadata"].get("namespace")
    placed = f"/namespaces/{namespace}" if namespace else ""
    return f"/{'apis' if '/' in api else 'api'}/{api}{placed}/{item['kind'].lower()}s"


class PodNetwork:
    def __init__(self, lab):
        self.lab = lab
        self.apis = [node_api(lab.api_server(node), str(lab.directory / "lab.conf"), 30) for node in lab.control_plane]
        self.request = self.apis[0].request
        self._numbers, self._namespaces = itertools.count(2), {"default"}
        self._callers, self._servers, self._proxies = [], [], {}

    def create(self, item):
        namespace = item["metadata"].get("namespace", "default")
        if namespace not in self._namespaces:
            self._namespaces.add(namespace)
            self.create(objects.made("v1", "Namespace", namespace))
            self.create(objects.made("v1", "ServiceAccount", "default", namespace))
        if item["kind"] in _CALLERS:
            self._callers.append(item)
        return self.request("POST", path_of(item), item)

    def get(self, item):
        return self.request("GET", f"{path_of(item)}/{item['metadata']['name']}")

    def patch(self, item, change, part=""):
        path = f"{path_of(item)}/{item['metadata']['name']}{part}"
        return self.request("PATCH", path, change, "application/merge-patch+json")

    def settings(self):
        return self.request("GET", AUTHENTICATION)["data"]

    def serve(self, address, issued, picky=False):
        pair = Path(self.lab.directory, f"served-{next(self._numbers)}.pem")
        write(pair, issued.chain + issued.key_pem if issued else "")
        self._servers.append(Server(address, issued and (pair,), self.settings if picky else None).start())

    def pod(self, namespace, workload, labels, issued, *, mounts=None, revision="a1", ready=True, **more):
        """A pod of a Deployment. It serves `issued`, and mounts a Secret that holds `mounts`, or else the same."""
        number = next(self._numbers)
        address, port = (
            more.get("address", f"10.244.{number // 250}.{number % 250 + 1}"),
            more.get("port", objects.PORT),
        )
        container = {"name": "main", "image": "none", "ports": [{"name": "webhook", "containerPort": port}]}
        spec = {"containers": [container], "volumes": [{"name": "tls", "secret": {"secretName": workload}}]}
        template = {"metadata": {"labels": labels}, "spec": spec}
        deployment = {"selector": {"matchLabels": more.get("selects", labels)}, "template": template}
        shared = [
            objects.made("apps/v1", "Deployment", workload, namespace, spec={**deployment, **more.get("spec", {})})
        ]
        if mounts or issued:
            shared.append(objects.secret(namespace, workload, mounts or issued, **more.get("secret", {})))
        for item in shared:
            try:
                self.create(item)
            except ApiError as error:
                if error.status != 409:
                    raise
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{workload}-{revision}", "uid": "0"}
        metadata = {
            "labels": {**labels, **more.get("by_hand", {}), "pod-template-hash": revision},
            "ownerReferences": [{**owner, "controller": True}],
        }
        name = f"{workload}-{revision}-{number}"
        pod = self.create(objects.made("v1", "Pod", name, namespace, metadata, spec={**spec, "nodeName": "cp1"}))
        status = {"phase": "Running", "podIP": address, "podIPs": [{"ip": address}]}
        self.patch(pod, {"status": {**status, "conditions": [{"type": "Ready", "status": str(ready)}]}}, "/status")
        if address != NO_ROUTE:
            self.serve((address, port), issued, more.get("picky", False))
        return name

    def endpoints(self, service):
        namespace, name = service["metadata"]["namespace"], service["metadata"]["name"]
        path = f"/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices"
        slices = self.request("GET", f"{path}?labelSelector=kubernetes.io/service-name={name}")["items"]
        return slices and [
            f"{endpoint['addresses'][0]}:{port['port']}"
            for one in slices
            for port in one["ports"] or []
            for endpoint in one["endpoints"] or []
            if endpoint["conditions"]["ready"] and port["name"] == "https"
        ]

    def route(self, service, count):
        """Wait until the Service has so many ready endpoints, and have its cluster IP lead to them."""
        wait_for("the endpoints", lambda: len(self.endpoints(service)) == count, 120, 0.05)
        address = self.get(service)["spec"]["clusterIP"]
        if address not in self._proxies:
            self._proxies[address] = Forwarder([address])
        self._proxies[address].open(443, self.endpoints(service))

    def failure(self, method, path, body=None, api=0):
        """What a real call fails with, or None."""
        try:
            self.apis[api].request(method, path, body)
        except ApiError as error:
            return f"{error} {error.body}"
        return None

    def admission_failure(self, hook, api=0):
        return self.failure("POST", "/api/v1/namespaces/default/configmaps?dryRun=All", objects.admitted(hook), api)

    def clear(self):
        """Leave nothing that makes the API servers call out."""
        while self._callers:
            item = self._callers.pop()
            if item["kind"] == "CustomResourceDefinition":
                self.patch(item, {"spec": {"conversion": {"strategy": "None", "webhook": None}}})
            self.request("DELETE", f"{path_of(item)}/{item['metadata']['name']}")
        with ThreadPoolExecutor(32) as pool:
            pool.map(lambda server: (server.shutdown(), server.server_close()), self._servers)
        self._servers.clear()
        while self._proxies:
            self._proxies.popitem()[1].stop()
