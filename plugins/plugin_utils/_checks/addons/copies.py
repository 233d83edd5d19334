"""The add-ons' copies of the address, in their objects and in the kubeconfigs that they leave on nodes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from ....module_utils._errors import InputError
from ....module_utils._files import digest
from ..._base.address import LOCALHOST, Address, as_ip
from ..._base.rounds import API
from ..._base.settings import CONFIGMAP, DAEMONSET
from ..._cluster.cluster import Cluster, derived
from ..._cluster.copies import Copy, Use
from ..._cluster.edit_target import EditTarget, Rewrite, editing, in_file
from ..._cluster.node import Client, Node
from ..._formats.kubeconfig import set_server
from ..endpoint.copies import rewrite_server
from .objects import SERVICE, Object, hosts_of, knows_daemonsets, locations, objects_at, readers, workloads
from .table import API_SERVER, TUNNEL, Fields, Location, Text, Value, configmap_data, containers, values_in

RULE, TUNNEL_RULE = "addon-server", "konnectivity-server"
_SERVICE_NAME = re.compile(r"kubernetes(\.default(\.svc(\..+)?)?)?")
# The clients of the survey that are add-ons, each with the DaemonSets that write its file.
_ON_NODES = {"calico": ("calico-node", "canal"), "kube-router": ("kube-router",)}


@dataclass(frozen=True, eq=False, kw_only=True)
class AddonCopy(Copy):
    location: Location
    holder: Object
    # The workloads whose pods read it.
    users: list[Object]
    # Whether its port is written, and whether its fields are known. An expression may compute a value.
    has_port: bool
    traced: bool


class Failure(NamedTuple):
    """An expression matched something that gave no address."""

    location: Location
    holder: Object
    error: InputError


@dataclass
class Addresses:
    copies: list[AddonCopy] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)


def is_the_service(cluster: Cluster, address: Address) -> bool:
    """It is the `kubernetes` Service, which follows the API servers by itself."""
    addresses = (cluster.object(SERVICE) or {}).get("spec", {}).get("clusterIPs", [])
    return address.port == 443 and (address.host in addresses or bool(_SERVICE_NAME.fullmatch(address.host)))


def _replace_url(text: Text, old: str, new: Address, content: str) -> str:
    value = content.removeprefix(text.prefix)
    whole = rf"(?<![^\s,]){re.escape(old)}(?![^\s,])"
    # A list needs the new address only once.
    if new.url in re.split(r"[\s,]+", value):
        return text.prefix + re.sub(rf"[\s,]+{whole}|{whole}[\s,]*", "", value)
    return text.prefix + re.sub(whole, lambda _: new.url, value)


def _rewrite(location: Location, subject: str, alike: list[Value], new: Address) -> Rewrite:
    if location.kubeconfig:
        return editing(lambda text: set_server(text, subject, new.url))

    def rewrite(content: list[Any]) -> list[dict[str, Any]]:
        if location.server:
            pairs = zip(alike, content, strict=True)
            return [{"value": _replace_url(value.parts[0], value.written, new, text)} for value, text in pairs]
        parts = (pair for value in alike for pair in zip(value.parts, (new.host, str(new.port)), strict=False))
        return [{"value": part.prefix + text} for part, text in parts]

    return rewrite


def _copy(cluster: Cluster, location: Location, holder: Object, alike: list[Value]) -> AddonCopy:
    """One copy for all the containers that hold the same address, so that one patch changes them all."""
    first = alike[0]
    parts = [part for value in alike for part in value.parts]
    traced = all(isinstance(part, Text) for part in parts)
    texts = parts if traced else []
    content = [f"{text.prefix}{text}" for text in texts]
    digests = [holder.data["digests"][text.keys[1]] for text in texts] if location.kubeconfig else map(digest, content)
    target = {"object": holder.path, "fields": [list(text.keys) for text in texts]}
    users = readers(cluster, location, holder.namespace) if holder.kind == CONFIGMAP else [holder]
    return AddonCopy(
        rule=TUNNEL_RULE if location.holds == TUNNEL else RULE,
        client=location.addon,
        use=Use.EVERY_NODE,
        edit_target=EditTarget(API, holder.subject, target, content, list(digests)),
        hosts=hosts_of(cluster, users),
        written=first.written,
        address=first.address,
        rewrite=partial(_rewrite, location, holder.subject, alike),
        spell=str if location.host else lambda address: address.url,
        server_name=first.server_name,
        in_kubeconfig=bool(location.kubeconfig),
        listed=first.listed,
        host_network=all(user.pod.get("hostNetwork") for user in users),
        location=location,
        holder=holder,
        users=users,
        has_port=not location.host or all(len(value.parts) == 2 for value in alike),
        traced=traced,
    )


def holders(holder: Object) -> Iterator[Fields]:
    return iter([configmap_data(holder.data)]) if holder.kind == CONFIGMAP else containers(holder.pod)


@derived
def addon_addresses(cluster: Cluster) -> Addresses:
    addresses, taken = Addresses(), set()
    for location in locations(cluster):
        for holder in objects_at(cluster, location):
            alike: dict[tuple[Address, str], dict[object, Value]] = {}
            for part in holders(holder):
                try:
                    for value in values_in(location, part, holder.subject):
                        fields = tuple(getattr(text, "keys", None) for text in value.parts)
                        alike.setdefault((value.address, value.written), {})[fields] = value
                except InputError as error:
                    addresses.failures.append(Failure(location, holder, error))
            for (_, written), values in alike.items():
                # An extra location may repeat one of ours.
                if (key := (holder.subject, written, *values)) not in taken:
                    taken.add(key)
                    addresses.copies.append(_copy(cluster, location, holder, list(values.values())))
    return addresses


def may_be_the_service(cluster: Cluster, address: Address) -> bool:
    """Without the API, its address is not known."""
    return not cluster.object(SERVICE) and address.port == 443 and bool(as_ip(address.host))


def node_kubeconfigs(cluster: Cluster) -> Iterator[tuple[Node, Client]]:
    """Those of installed add-ons. The file of an add-on that is gone is read by nothing."""
    for addon, writers in _ON_NODES.items():
        if not knows_daemonsets(cluster) or any(workloads(cluster, DAEMONSET, name) for name in writers):
            yield from ((node, node.clients[addon]) for node in cluster.nodes.values() if addon in node.clients)


def find_copies(cluster: Cluster) -> Iterator[Copy]:
    for copy in addon_addresses(cluster).copies:
        address = copy.address if copy.location.holds == API_SERVER else None
        if not address or is_the_service(cluster, address) or stays_in_cluster(copy.users, address):
            continue
        # Loopback in a list is a spare, for the nodes that have an API server.
        if not (copy.listed and address.host in LOCALHOST):
            yield copy
    for node, client in node_kubeconfigs(cluster):
        if not is_the_service(cluster, client.address) and not may_be_the_service(cluster, client.address):
            file = in_file(node, client.path)
            yield Copy(
                rule=RULE,
                client=client.name,
                use=Use.NODE,
                edit_target=file,
                hosts=(node.name,),
                written=client.config.server,
                address=client.address,
                rewrite=rewrite_server(file),
                server_name=client.config.tls_server_name,
                in_kubeconfig=True,
            )


def uses_other_dns(pod: Fields) -> bool:
    policy = pod.get("dnsPolicy", "ClusterFirst")
    return policy != "Default" and not (policy == "ClusterFirst" and pod.get("hostNetwork"))


def stays_in_cluster(users: Sequence[Object], address: Address) -> str | None:
    """What the address leads to, if that is something which only pods can reach."""
    pods = [user.pod for user in users]
    if ".svc." in f"{address.host}." and pods and all(map(uses_other_dns, pods)):
        return "a Service"
    has_sidecars = all(not pod.get("hostNetwork") and len(pod.get("containers", ())) > 1 for pod in pods)
    return "another container of the pod" if address.host in LOCALHOST and pods and has_sidecars else None
