"""Gives nodes other addresses, as a DHCP server would."""

import contextlib
import json
from collections.abc import Iterator
from unittest import mock

from .cluster import FullLab
from .layout import Layout

_ETCD_PAIR = "/etc/kubernetes/pki/etcd/server"


class Renumbering:
    """A node's second address is its first plus 100, so that the one is the start of the other's text."""

    def __init__(self, lab: FullLab) -> None:
        self.lab = lab
        self.first = {host: lab.address(host) for host in lab.layout.hosts}
        self.second = {host: f"10.77.0.{lab.layout.number(host) + 100}" for host in lab.layout.hosts}
        self.now = dict(self.first)

    def other(self, node: str) -> str:
        return self.second[node] if self.now[node] == self.first[node] else self.first[node]

    def switch(self, *nodes: str) -> None:
        """Leave each with its other address alone, while it runs."""
        self.now.update({node: self.other(node) for node in nodes})
        for node in nodes:
            self._ip(node, "-4 address flush dev eth0", f"address add {self.now[node]}/24 dev eth0")
        self._route()

    def _ip(self, node: str, *commands: str) -> None:
        self.lab.run(node, "sh", "-ec", "\n".join(f"ip {command}" for command in commands))

    def _route(self) -> None:
        """The lab's pod network is static routes, which follow the nodes as a real one does."""
        layout = self.lab.layout
        for host in filter(self.lab.is_on, layout.nodes):
            routes = {layout.pod_subnet(node): self.now[node] for node in layout.nodes if node != host}
            routes["default"] = self.now["controller"]
            self._ip(host, *(f"route replace {network} via {gateway}" for network, gateway in routes.items()))


@contextlib.contextmanager
def renumbering(lab: FullLab) -> Iterator[Renumbering]:
    """Within it, the lab's inventory, kubectl and `open_port` use each node's present address."""
    addresses = Renumbering(lab)
    with mock.patch.object(Layout, "address", lambda _, host: addresses.now[host]):
        yield addresses


def peer_urls(lab: FullLab) -> dict[str, list[str]]:
    """etcd's member list, by name."""
    pair, url = ("--cert", f"{_ETCD_PAIR}.crt", "--key", f"{_ETCD_PAIR}.key"), "https://127.0.0.1:2379/v3"
    reply = lab.run("cp1", "curl", "-fsSk", "-m", 30, *pair, "-d", "{}", f"{url}/cluster/member/list")
    return {member["name"]: member["peerURLs"] for member in json.loads(reply)["members"]}
