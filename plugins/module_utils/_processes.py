"""What the cluster's processes on this node have loaded, from /proc."""

from __future__ import annotations

import contextlib
import http.client
import ipaddress
import os
import re
import sys
import time
from typing import Iterator, NamedTuple, TypedDict

from ._files import decode
from ._parallel import within
from ._scan import flag_values

PROGRAMS = {
    "kubelet": "kubelet",
    "kube-proxy": "kube-proxy",
    "kube-apiserver": "apiserver",
    "kube-controller-manager": "controller-manager",
    "kube-scheduler": "scheduler",
    "etcd": "etcd",
    "nginx": "nginx",
    "haproxy": "haproxy",
    "keepalived": "keepalived",
    "kube-vip": "kube-vip",
}
_SHORT_NAMES = {program[:15] for program in PROGRAMS}  # The kernel keeps 15 characters.
_SUPERVISORS = {"k3s": "k3s", "k3s-server": "k3s", "k3s-agent": "k3s", "rke2": "RKE2", "k0s": "k0s"}
_SUPERVISING = frozenset({"server", "agent", "controller", "worker"})
ESTABLISHED, LISTENING = "01", "0A"
_CLOCK_BOOTTIME = 7  # Linux's number for it. A Python that was built against old headers lacks the name.


class Process(NamedTuple):
    pid: int
    name: str
    argv: list[str]
    started: float
    parent: int = 0

    @property
    def flags(self) -> dict[str, str]:
        return flag_values(self.argv[1:])


class ProxyMetrics(TypedDict):
    synced: bool
    # By server, the HTTP statuses that it answered with.
    requests: dict[str, list[str]]


class Socket(NamedTuple):
    state: str
    local: tuple[str, int]
    remote: tuple[str, int]


def read_proc(pid: int | str, name: str) -> str:
    with open(f"/proc/{pid}/{name}", "rb") as stream:
        return decode(stream.read())


def pids() -> list[int]:
    return sorted(int(entry) for entry in os.listdir("/proc") if entry.isdigit())


def start_and_parent(pid: int) -> tuple[float, int]:
    stat = read_proc(pid, "stat").rpartition(")")[2].split()
    booted = time.time() - time.clock_gettime(_CLOCK_BOOTTIME)
    return booted + int(stat[19]) / os.sysconf("SC_CLK_TCK"), int(stat[1])


def find_processes(root: str) -> list[Process]:
    """The cluster's processes. Those in other network namespaces belong to pods or to nested clusters."""
    own_network, found = os.readlink("/proc/self/ns/net"), []
    for pid in pids():
        with contextlib.suppress(OSError):
            if read_proc(pid, "comm").strip() not in _SHORT_NAMES:
                continue
            argv = read_proc(pid, "cmdline").rstrip("\0").split("\0")
            name = PROGRAMS.get(os.path.basename(argv[0].partition(":")[0]))
            if not name or os.readlink(f"/proc/{pid}/ns/net") != own_network:
                continue
            found.append(Process(pid, name, argv, *start_and_parent(pid)))
    if root == "/":
        return found
    # nginx's workers have no arguments of their own.
    named = {process.pid for process in found if any(root.rstrip("/") + "/" in word for word in process.argv)}
    return [process for process in found if process.pid in named or process.parent in named]


def running_distribution(root: str) -> str | None:
    """k3s, RKE2 or k0s, if its supervisor runs on this node."""
    own_network = os.readlink("/proc/self/ns/net")
    for pid in pids():
        with contextlib.suppress(OSError):
            name = _SUPERVISORS.get(read_proc(pid, "comm").strip())
            if not name or os.readlink(f"/proc/{pid}/ns/net") != own_network:
                continue
            # k3s joins its arguments into one. Each of these programs is also a client, as in `k0s kubectl`.
            words = read_proc(pid, "cmdline").replace("\0", " ").split()
            is_ours = root == "/" or any(root.rstrip("/") + "/" in word for word in words)
            if is_ours and "kubectl" not in words and not _SUPERVISING.isdisjoint(words):
                return name
    return None


def environment(pid: int) -> dict[str, str]:
    """Unmasked, and empty if it cannot be read."""
    try:
        return dict(entry.partition("=")[::2] for entry in read_proc(pid, "environ").split("\0"))
    except OSError:
        return {}


def service_server(pid: int) -> str | None:
    """The address of the `kubernetes` Service, which the kubelet gives to every pod."""
    host, port = (environment(pid).get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    return f"https://{f'[{host}]' if ':' in host else host}:{port}" if host and port else None


def socket_address(text: str) -> tuple[str, int]:
    address, port = text.split(":")
    words = (int(address[at : at + 8], 16).to_bytes(4, sys.byteorder) for at in range(0, len(address), 8))
    parsed = ipaddress.ip_address(b"".join(words))
    return str(getattr(parsed, "ipv4_mapped", None) or parsed), int(port, 16)


def socket_table(pid: int | str = "self") -> dict[str, list[str]]:
    """The TCP sockets in a process's network namespace, by inode."""
    table = {}
    for name in ("net/tcp", "net/tcp6"):
        with contextlib.suppress(OSError):
            for line in read_proc(pid, name).splitlines()[1:]:
                fields = line.split()
                table[fields[9]] = fields
    return table


def sockets_of(pid: int, table: dict[str, list[str]]) -> Iterator[Socket]:
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                target = os.readlink(f"/proc/{pid}/fd/{descriptor}")
                fields = table.get(target[8:-1]) if target.startswith("socket:[") else None
                if fields:
                    yield Socket(fields[3], socket_address(fields[1]), socket_address(fields[2]))


def peers_of(sockets: list[Socket]) -> list[tuple[str, int]]:
    """Where the process is connected to, leaving out the connections that it accepted."""
    served = {entry.local[1] for entry in sockets if entry.state == LISTENING}
    return sorted({entry.remote for entry in sockets if entry.state == ESTABLISHED and entry.local[1] not in served})


def proxy_metrics(sockets: list[Socket], seconds: float) -> ProxyMetrics | None:
    """What kube-proxy has really done. Its readiness and /healthz look fine even with a dead server."""
    listeners = sorted({entry.local for entry in sockets if entry.state == LISTENING}, key=lambda at: at[1] != 10249)
    for host, port in listeners[:3]:
        with contextlib.suppress(OSError, http.client.HTTPException, ValueError):
            text = _metrics_page("127.0.0.1" if host in ("0.0.0.0", "::") else host, port, seconds)
            syncs = re.findall(r"^kubeproxy_sync_proxy_rules_last_timestamp_seconds\S* (\S+)", text, re.M)
            if syncs or "\nkubeproxy_" in text:
                requests: dict[str, list[str]] = {}
                for code, server in re.findall(r'^rest_client_requests_total{code="(.*?)",host="(.*?)"', text, re.M):
                    requests.setdefault(server, []).append(code)
                return {"synced": any(float(value) > 0 for value in syncs), "requests": requests}
    return None


def _metrics_page(host: str, port: int, seconds: float) -> str:
    def fetch() -> str:
        with contextlib.closing(http.client.HTTPConnection(host, port, timeout=seconds)) as connection:
            connection.request("GET", "/metrics")
            return decode(connection.getresponse().read(4 << 20))

    return within(seconds, fetch)
