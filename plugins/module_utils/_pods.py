"""Find this node's running pods in /proc, and see what the kubelet has given them. No token leaves the node."""

from __future__ import annotations

import base64
import contextlib
import ipaddress
import json
import os
import re
from collections import Counter
from typing import Callable, NamedTuple, TypedDict, TypeVar

from ._errors import ApiwireError, InputError
from ._files import CERTIFICATE, read_text
from ._layout import Layout
from ._parallel import within
from ._probe import host_and_port
from ._processes import read_proc, service_server
from ._static_pods import Container, running_containers

T = TypeVar("T")
_ACCOUNT = "/run/secrets/kubernetes.io/serviceaccount"
_CLONE_NEWNET = 0x40000000


class Pod(NamedTuple):
    # NAMESPACE/NAME.
    name: str
    pid: int
    # The `kubernetes` Service's URL as it was told it. Programs such as nginx overwrite their environment.
    service: str | None
    # Where its service account is mounted, as a path on the node.
    account: str | None
    on_host_network: bool


class Claims(TypedDict):
    """What an API server looks at to tell whether a token is meant for it."""

    key_id: str
    issuer: str


class Credential(TypedDict):
    ca: str
    token: Claims


def _names() -> dict[str, str]:
    """By UID. The kubelet names each pod's log directory NAMESPACE_NAME_UID."""
    with contextlib.suppress(OSError):
        entries = (entry.split("_") for entry in os.listdir("/var/log/pods"))
        return {parts[2]: f"{parts[0]}/{parts[1]}" for parts in entries if len(parts) == 3}
    return {}


def _pod(container: Container, name: str) -> Pod:
    # By its mount point, since the image's /var/run is often an absolute link, which would lead to the node's /run.
    account = next((mount for mount in container.mounts if mount in (_ACCOUNT, f"/var{_ACCOUNT}")), None)
    return Pod(
        name,
        container.pid,
        service_server(container.pid),
        account and f"/proc/{container.pid}/root{account}",
        os.readlink(f"/proc/{container.pid}/ns/net") == os.readlink("/proc/self/ns/net"),
    )


def running_pods(layout: Layout) -> list[Pod]:
    """One container of each. Those of a sandboxed runtime are not among them."""
    names = _names()
    pods: dict[str, Pod] = {}
    for container in running_containers(layout):
        # A sandbox's helpers can see a container's mounts too, but not in their places.
        if "/etc/hosts" in container.mounts:
            with contextlib.suppress(OSError):
                pod = _pod(container, names.get(container.pod, container.pod))
                if container.pod not in pods or (pod.service and pod.account):
                    pods[container.pod] = pod
    return list(pods.values())


def has_own_network(pod: Pod) -> bool:
    """Whether its connections start in a network namespace of its own. A virtual machine's start behind a tap."""
    try:
        devices = re.findall(r"(?m)^\s*(\S+):", read_proc(pod.pid, "net/dev"))
    except OSError:
        return False
    return not pod.on_host_network and devices != ["lo"] and not any(name.startswith("tap") for name in devices)


def usual_service(pods: list[Pod]) -> str | None:
    """A pod may be given another address, as a network plugin's often are, so the most common one counts."""
    votes: Counter[tuple[bool, str]] = Counter()
    for pod in pods:
        with contextlib.suppress(ValueError, InputError):
            host, port = host_and_port(pod.service or "")
            if pod.service and port == 443 and not ipaddress.ip_address(host).is_link_local:
                votes[not pod.on_host_network, pod.service] += 1
    return max(votes, key=lambda vote: (vote[0], votes[vote]))[1] if votes else None


def in_network_of(pod: Pod, seconds: float, task: Callable[[], T]) -> T:
    """Run a task on a new thread in the pod's network namespace. The threads and programs that it starts are there too.

    Files and the rest stay the node's, so nothing of the pod's is run.
    """

    def enter_and_run() -> T:
        # os.setns came with Python 3.12. Some builds lack ctypes, which must spoil no other reading.
        import ctypes

        with open(f"/proc/{pod.pid}/ns/net", "rb") as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
                raise InputError(f"a pod's network namespace cannot be entered: {os.strerror(ctypes.get_errno())}")
        return task()

    return within(seconds, enter_and_run)


def _claims(token: str) -> Claims | None:
    try:
        header, payload = (json.loads(base64.urlsafe_b64decode(part + "==")) for part in token.split(".")[:2])
        # Only the kubelet's own tokens are bound to a pod. Any other was mounted there by the pod's author.
        if "pod" not in payload["kubernetes.io"]:
            return None
        return {"key_id": str(header["kid"]), "issuer": str(payload["iss"])}
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


def mounted_credentials(pods: list[Pod]) -> list[Credential]:
    """Each distinct CA bundle and kind of token among the pods."""
    distinct: dict[str, Credential] = {}
    for pod in pods:
        with contextlib.suppress(OSError, ApiwireError):
            if pod.account and (token := _claims(read_text(f"{pod.account}/token"))):
                ca = "\n".join(CERTIFICATE.findall(read_text(f"{pod.account}/ca.crt")))
                distinct[json.dumps([ca, token])] = {"ca": ca, "token": token}
    return list(distinct.values())
