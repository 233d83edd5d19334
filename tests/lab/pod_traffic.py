"""A real pod on each of some nodes, which uses the API as an in-cluster client does."""

import json
from collections import Counter
from collections.abc import Sequence

from .full import FullLab
from .full.workloads import deploy
from .system import wait_for

# For each connection to it, it makes that many requests with its own address, CA and token, and says how they ended.
_CLIENT = r"""
import http.client, json, os, socket, ssl

ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"

def ask():
    try:
        context = ssl.create_default_context(cafile=f"{ACCOUNT}/ca.crt")
        connection = http.client.HTTPSConnection(os.environ["KUBERNETES_SERVICE_HOST"], timeout=3, context=context)
        with open(f"{ACCOUNT}/token") as token:
            connection.request("GET", "/api", headers={"Authorization": f"Bearer {token.read()}"})
        return connection.getresponse().status
    except OSError as error:
        return type(error).__name__

with socket.create_server(("", 8080)) as server:
    while True:
        with server.accept()[0] as caller:
            caller.sendall(json.dumps([ask() for _ in range(int(caller.recv(9)))]).encode())
"""


class PodTraffic:
    def __init__(self, lab: FullLab, nodes: Sequence[str], namespace: str = "default") -> None:
        self._lab, self._namespace = lab, namespace
        for node in nodes:
            deploy(lab, f"client-{node}", _CLIENT, namespace=namespace, pod={"nodeName": node}, wait=False)
        self._addresses = {
            node: wait_for(f"a pod on {node}", lambda n=node: self._address(n), 120, 1) for node in nodes
        }
        for node in nodes:
            wait_for(f"the pod on {node} to answer", lambda n=node: self.requests(n, 1))

    def _address(self, node: str) -> str:
        selection = ["-n", self._namespace, "-l", f"app=client-{node}"]
        return self._lab.kubectl("get", "pods", *selection, "-o", "jsonpath={.items[*].status.podIP}")

    def requests(self, node: str, count: int = 20) -> Counter:
        """How that many requests from the node's pod end: each with an HTTP status, or with an exception's name."""
        talk = f"exec 3<>/dev/tcp/{self._addresses[node]}/8080 && echo {count} >&3 && cat <&3"
        return Counter(json.loads(self._lab.run(node, "bash", "-c", talk)))
