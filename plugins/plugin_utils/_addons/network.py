"""An add-on's pods may have another loopback or resolver than their node, whose probes then do not count."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._address import Address, as_ip
from .._cluster.cluster import Cluster
from .._cluster.local_proxies import LOCALHOST
from .._cluster.routes import hosts_entry
from .._cluster.wire import State
from .found import AddonCopy
from .objects import Object


def _asks_other_dns(pod: dict[str, Any]) -> bool:
    policy = pod.get("dnsPolicy", "ClusterFirst")
    return policy != "Default" and not (policy == "ClusterFirst" and pod.get("hostNetwork"))


def _has_alias(pod: dict[str, Any], name: str) -> bool:
    return any(name in alias.get("hostnames", ()) for alias in pod.get("hostAliases", ()))


def stays_in_cluster(users: Sequence[Object], address: Address) -> str | None:
    """What the address leads to, if that is something which only pods can reach."""
    pods = [user.pod for user in users]
    if ".svc." in f"{address.host}." and pods and all(map(_asks_other_dns, pods)):
        return "a Service"
    has_sidecars = all(not pod.get("hostNetwork") and len(pod.get("containers", ())) > 1 for pod in pods)
    return "another container of the pod" if address.host in LOCALHOST and pods and has_sidecars else None


def why_unjudged(cluster: Cluster, copy: AddonCopy, address: Address) -> str | None:
    """Why its pods may well reach a name that fails, or looks wrong, on their nodes."""
    unresolved = any(cluster.reach(host, address).state is State.UNRESOLVED for host in copy.hosts)
    for user in copy.users:
        if _has_alias(user.pod, address.host):
            return f"The hostAliases of {user.subject} give {address.host} an address of their own"
        if unresolved and _asks_other_dns(user.pod):
            return f"The nodes cannot resolve {address.host}, but by its dnsPolicy {user.subject} asks another DNS"
    return None


def why_unfit(cluster: Cluster, copy: AddonCopy, to: Address) -> str | None:
    """Why its pods may not reach an address that works on their nodes."""
    if to.host in LOCALHOST and not copy.users:
        return f"No workload is known to read it, and {to.host} would work only with hostNetwork"
    is_name = not as_ip(to.host) and to.host not in LOCALHOST
    pinned = is_name and any(hosts_entry(cluster.nodes[host], to.host) for host in copy.hosts)
    for user in copy.users:
        on_host = user.pod.get("hostNetwork")
        if to.host in LOCALHOST and not on_host:
            return f"{user.subject} has no hostNetwork, so {to.host} would be each pod itself"
        if _has_alias(user.pod, to.host):
            continue
        if pinned and not on_host:
            return f"{user.subject} has no hostNetwork, so it lacks the nodes' /etc/hosts, which has {to.host}"
        if is_name and not pinned and user.pod.get("dnsPolicy") == "None":
            return f"{user.subject} has name servers of its own, which were not asked for {to.host}"
    return None
