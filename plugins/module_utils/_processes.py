"""What the cluster's processes on this node have loaded, from /proc."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import sys
import time
from typing import Iterator, NamedTuple

from ._files import decode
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
_WITH_WORKERS = frozenset({"nginx", "haproxy", "keepalived"})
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


class Socket(NamedTuple):
    state: str
    local: tuple[str, int]
    remote: tuple[str, int]


def read_proc(pid: int | str, name: str) -> str:
    with open(f"/proc/{pid}/{name}", "rb", buffering=0) as stream:
        return decode(stream.read())


def pids() -> list[int]:
    return sorted(int(entry) for entry in os.listdir("/proc") if entry.isdigit())


def start_and_parent(pid: int) -> tuple[float, int]:
    stat = read_proc(pid, "stat").rpartition(")")[2].split()
    booted = time.time() - time.clock_gettime(_CLOCK_BOOTTIME)
    return booted + int(stat[19]) / os.sysconf("SC_CLK_TCK"), int(stat[1])


def named_processes() -> dict[int, str]:
    """By pid, the short name of each that may be one of the cluster's programs or of their supervisors."""
    names = {}
    for pid in pids():
        # A node may run thousands, and a file object for each would double the time.
        with contextlib.suppress(OSError):
            descriptor = os.open(f"/proc/{pid}/comm", os.O_RDONLY)
            try:
                names[pid] = decode(os.read(descriptor, 64)).strip()
            finally:
                os.close(descriptor)
    return {pid: name for pid, name in names.items() if name in _SHORT_NAMES or name in _SUPERVISORS}


def find_processes(root: str, named: dict[int, str]) -> list[Process]:
    """The cluster's processes. Those in other network namespaces belong to pods or to nested clusters."""
    own_network, found = os.readlink("/proc/self/ns/net"), []
    for pid in (pid for pid, name in named.items() if name in _SHORT_NAMES):
        with contextlib.suppress(OSError):
            argv = read_proc(pid, "cmdline").rstrip("\0").split("\0")
            name = PROGRAMS.get(os.path.basename(argv[0].partition(":")[0]))
            if not name or os.readlink(f"/proc/{pid}/ns/net") != own_network:
                continue
            found.append(Process(pid, name, argv, *start_and_parent(pid)))
    # Until a child executes its command, as kube-proxy's do iptables, it looks like a new process of its parent's.
    argv_of = {process.pid: process.argv for process in found}
    found = [one for one in found if one.name in _WITH_WORKERS or argv_of.get(one.parent) != one.argv]
    if root == "/":
        return found
    # nginx's workers have no arguments of their own.
    ours = {process.pid for process in found if any(root.rstrip("/") + "/" in word for word in process.argv)}
    return [process for process in found if process.pid in ours or process.parent in ours]


def running_distribution(root: str, named: dict[int, str]) -> str | None:
    """k3s, RKE2 or k0s, if its supervisor runs on this node."""
    own_network = os.readlink("/proc/self/ns/net")
    for pid, short_name in named.items():
        with contextlib.suppress(OSError):
            name = _SUPERVISORS.get(short_name)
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


def connected_to(table: dict[str, list[str]], peers: set[tuple[str, int]]) -> dict[str, list[str]]:
    ports = tuple(f":{port:04X}" for _, port in peers)
    likely = (row for row in table.items() if row[1][3] == ESTABLISHED and row[1][2].endswith(ports))
    return {inode: fields for inode, fields in likely if socket_address(fields[2]) in peers}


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
