"""The first visit to a node: its files, certificates and processes, and a probe of each server that they name."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import socket
import time
from functools import partial
from typing import Any, Callable, TypedDict

from ._credentials import is_pair, referenced_paths
from ._errors import ApiwireError
from ._files import CERTIFICATE, digest, read_text
from ._journal import Lock, Summary, brief, current_lock, run_summaries
from ._kubelet_files import written_node_ips
from ._layout import KUBEADM_FILES, PROXY_FILES, Layout
from ._mask import mask, mask_hosts, mask_proxy_config, mask_setting
from ._mask_fields import FLAGS, PROXY_VARIABLES
from ._network import VirtualAddresses, virtual_addresses
from ._parallel import describe, run_all
from ._probe import ProbeOptions, ProbeRequest, ProbeResult, host_and_port, peers_for, probe
from ._processes import (
    LISTENING,
    Process,
    connected_to,
    environment,
    peers_of,
    pids,
    read_proc,
    service_server,
    socket_table,
    sockets_of,
)
from ._proxy_metrics import ProxyMetrics, proxy_metrics
from ._scan import host_paths, meaning, values
from ._static_pods import static_containers

CERTIFICATE_FLAGS = {
    "tls-cert-file": "tls-private-key-file",
    "client-ca-file": None,
    "requestheader-client-ca-file": None,
    "proxy-client-cert-file": "proxy-client-key-file",
    "kubelet-client-certificate": "kubelet-client-key",
    "etcd-cafile": None,
    "etcd-certfile": "etcd-keyfile",
}
# Using super-admin.conf sets off audit alarms, and the others here hold tokens.
PRESENTED = ("kubelet", "admin", "controller-manager", "scheduler", "kube-proxy")


class File(TypedDict, total=False):
    kind: str
    # Why it cannot be read, and whether for want of privilege. It then has no further key.
    error: str
    denied: bool
    # Masked, unlike what the digest is of.
    text: str
    digest: str
    changed: float
    real: str
    # Of a manifest: a digest that its layout does not affect, and where each hostPath really leads.
    meaning: str | None
    host_paths: dict[str, str]


class CertificateFile(TypedDict, total=False):
    error: str
    denied: bool
    pem: str
    digest: str
    changed: float
    real: str
    # match, mismatch, missing or unreadable.
    key: str
    key_path: str


class RunningProcess(TypedDict, total=False):
    name: str
    pid: int
    started: float
    flags: dict[str, str]
    env: dict[str, str]
    listens: list[tuple[str, int]]
    connections: list[tuple[str, int]]
    # Of kube-proxy alone: the `kubernetes` Service's URL, and its metrics.
    service: str | None
    metrics: ProxyMetrics | None


class SurveyRequest(TypedDict):
    samples: int
    # To probe as well as those that the node's files name.
    servers: list[str]


class Survey(TypedDict, total=False):
    hostname: str
    time: float
    directory: str
    # A distribution whose files are not understood. There is then no further key.
    other_layout: str
    addresses: list[str]
    # Among the addresses that were probed. None if the devices cannot be read.
    virtual_addresses: VirtualAddresses | None
    # The --node-ip of a kubelet that does not run.
    node_ips: list[str]
    # By client, its kubeconfig's path.
    kubeconfigs: dict[str, str]
    own_server: str | None
    files: dict[str, File]
    certificates: dict[str, CertificateFile]
    probes: list[ProbeResult]
    processes: list[RunningProcess]
    static_containers: list[dict[str, Any]]
    lock: Lock | None
    runs: list[Summary]


def read_file(path: str, kind: str) -> File:
    """A file with its secrets masked, or why it cannot be read."""
    try:
        text = read_text(path)
        changed = os.stat(path).st_ctime
    except (OSError, ApiwireError) as error:
        return {"kind": kind, "error": describe(error), "denied": isinstance(error, PermissionError)}
    masked = {"hosts": mask_hosts, "proxy": mask_proxy_config}.get(kind, mask)(text)
    found: File = {
        "kind": kind,
        "text": masked,
        "digest": digest(text),
        "changed": changed,
        "real": os.path.realpath(path),
    }
    if kind == "manifest":
        # Two manifests may differ only in what is masked.
        found["meaning"] = meaning(text)
        found["host_paths"] = {source: os.path.realpath(source) for source in host_paths(masked)}
    return found


def read_certificate(path: str, key_path: str | None) -> CertificateFile:
    """The certificates in a file, and whether the key is theirs. The kubelet keeps its key in the same file."""
    try:
        text = read_text(path)
        found: CertificateFile = {
            "pem": "\n".join(CERTIFICATE.findall(text)),
            "digest": digest(text),
            "changed": os.stat(path).st_ctime,
        }
    except (OSError, ApiwireError) as error:
        return {"error": describe(error), "denied": isinstance(error, PermissionError)}
    found["real"] = os.path.realpath(path)
    if key_path:
        try:
            state = "match" if is_pair(text, read_text(key_path)) else "mismatch"
        except (OSError, ApiwireError) as error:
            state = "missing" if isinstance(error, FileNotFoundError) else "unreadable"
        found.update({"key": state, "key_path": key_path})
    return found


def _files(layout: Layout) -> dict[str, File]:
    kinds = dict.fromkeys(layout.manifests, "manifest")
    kubeadm = [os.path.join(layout.directory, name) for name in KUBEADM_FILES]
    kinds.update(
        dict.fromkeys(filter(os.path.lexists, [*kubeadm, *layout.options.get("kubeadm_files", [])]), "kubeadm")
    )
    kinds.update(dict.fromkeys(filter(os.path.lexists, map(layout.under_root, PROXY_FILES)), "proxy"))
    kinds.update(dict.fromkeys(layout.kubeconfigs.values(), "kubeconfig"))
    return {path: read_file(path, kind) for path, kind in kinds.items()}


def key_beside(path: str) -> str | None:
    """kubeadm keeps ca.key beside ca.crt. kubespray's etcd has ca-key.pem beside ca.pem."""
    stem = os.path.splitext(path)[0]
    return next(filter(os.path.exists, (f"{stem}.key", f"{stem}-key.pem")), None)


def _certificates(layout: Layout, files: dict[str, File]) -> dict[str, CertificateFile]:
    keys: dict[str, str | None] = {}
    directories = {os.path.dirname(flags.get("client-ca-file", "")) for flags in layout.api_server_flags} - {""}
    for directory in sorted(directories):
        for pattern in ("*.crt", "etcd/*.crt"):
            for path in sorted(glob.glob(os.path.join(glob.escape(directory), pattern))):
                keys[path] = path[:-3] + "key"
    for flags in layout.api_server_flags:
        for flag, key_flag in CERTIFICATE_FLAGS.items():
            if flags.get(flag):
                keys[flags[flag]] = flags.get(key_flag or "") or keys.get(flags[flag]) or key_beside(flags[flag])
    # The paths in kube-router's file are those of its pod.
    for path in (path for client, path in layout.kubeconfigs.items() if client != "kube-router"):
        text = files[path].get("text", "")
        for referenced in referenced_paths(path, text, "certificate-authority"):
            keys.setdefault(referenced, None)
        certificates, client_keys = (referenced_paths(path, text, key) for key in ("client-certificate", "client-key"))
        keys.update(dict.fromkeys(certificates, client_keys[0] if len(client_keys) == 1 else None))
    return {path: read_certificate(path, key) for path, key in keys.items()}


def _describe_process(process: Process, table: dict[str, list[str]], seconds: float) -> RunningProcess:
    sockets = list(sockets_of(process.pid, table))
    found: RunningProcess = {
        "name": process.name,
        "pid": process.pid,
        "started": process.started,
        "flags": {name: mask_setting(name, value) for name, value in process.flags.items() if name in FLAGS},
        "listens": sorted({entry.local for entry in sockets if entry.state == LISTENING}),
        "connections": peers_of(sockets)[:200],
        "env": {},
    }
    for name, value in environment(process.pid).items():
        if name in PROXY_VARIABLES:
            found["env"][name] = mask_setting(name, value)
    if process.name == "kube-proxy":
        found["service"] = service_server(process.pid)
        found["metrics"] = proxy_metrics(sockets, seconds)
    return found


def own_addresses() -> list[str]:
    """The addresses on this node's interfaces."""
    found = []
    with contextlib.suppress(OSError):
        found += re.findall(r"\|-- (\S+)\n\s+/32 host LOCAL", read_proc("self", "net/fib_trie"))
    with contextlib.suppress(OSError):
        for line in read_proc("self", "net/if_inet6").splitlines():
            found.append(socket.inet_ntop(socket.AF_INET6, bytes.fromhex(line[:32])))
    return sorted(set(found))


def _probes(layout: Layout, files: dict[str, File], request: SurveyRequest) -> list[ProbeRequest]:
    """Probing what the files name now saves a healthy node a second visit."""
    samples, usual = request["samples"], layout.kubeconfigs.get("kubelet")
    specs: list[ProbeRequest] = [
        {"server": server, "credential": usual, "samples": samples} for server in request["servers"]
    ]
    for client, path in layout.kubeconfigs.items():
        servers = set(values(files[path].get("text", ""), "server"))
        # The others may belong to another cluster, which is not ours to probe.
        if client in PRESENTED and len(servers) == 1:
            specs.append({"server": servers.pop(), "credential": path, "samples": samples if path == usual else 1})
    for process in layout.processes:
        if process.name == "kube-proxy":
            if service := service_server(process.pid):
                specs.append({"server": service, "credential": usual, "samples": samples})
            with contextlib.suppress(OSError, ApiwireError):
                mounted = read_text(f"/proc/{process.pid}/root/var/lib/kube-proxy/kubeconfig.conf")
                servers = set(values(mask(mounted), "server"))
                specs += [{"server": server, "credential": usual, "samples": samples} for server in servers]
    if layout.own_server:
        specs.append({"server": layout.own_server, "credential": usual, "samples": 1})
    distinct: dict[object, ProbeRequest] = {}
    for spec in specs:
        with contextlib.suppress(ApiwireError):
            distinct.setdefault((host_and_port(spec["server"]), spec["credential"]), spec)
    return list(distinct.values())


def _hosts_file(layout: Layout, probes: list[ProbeRequest]) -> dict[str, File]:
    """Sent only if it names a server that is probed, since on a large cluster it can list every node."""
    path = layout.under_root("/etc/hosts")
    # kube-vip's static pod connects to the name `kubernetes`.
    names = {"kubernetes", *(host_and_port(spec["server"])[0] for spec in probes)} - {"localhost"}
    found = read_file(path, "hosts")
    named = {word for line in found.get("text", "").lower().splitlines() for word in line.split()[1:]}
    return {path: found} if names & named else {}


def _virtual_addresses(layout: Layout, probes: list[ProbeResult | Exception]) -> VirtualAddresses | None:
    probed = {address for result in probes if not isinstance(result, Exception) for address in result["addresses"]}
    try:
        return virtual_addresses(layout, probed, own_addresses())
    except (ApiwireError, ValueError, LookupError):
        return None


def survey(layout: Layout, request: SurveyRequest) -> Survey:
    found: Survey = {"hostname": socket.gethostname(), "time": time.time(), "directory": layout.directory}
    if layout.other_layout:
        return {**found, "other_layout": layout.other_layout}
    files, table = _files(layout), socket_table() if layout.processes else {}
    specs = _probes(layout, files, request) if layout.kubeconfigs or layout.own_server else []
    tasks: list[Callable[[], Any]] = [partial(probe, spec, layout.seconds) for spec in specs]
    tasks += [partial(_describe_process, process, table, layout.seconds) for process in layout.processes]
    results: list[Any] = run_all(tasks, layout.seconds * 4)
    return {
        **found,
        "addresses": own_addresses(),
        "virtual_addresses": _virtual_addresses(layout, results[: len(specs)]),
        "node_ips": written_node_ips(layout),
        "kubeconfigs": layout.kubeconfigs,
        "own_server": layout.own_server,
        "files": {**files, **_hosts_file(layout, specs)},
        "certificates": _certificates(layout, files),
        # A probe that is missing here is asked for again, and reported as unchecked if it fails again.
        "probes": [result for result in results[: len(specs)] if not isinstance(result, Exception)],
        "processes": [result for result in results[len(specs) :] if not isinstance(result, Exception)],
        "static_containers": [
            {"name": container.name, "started": container.started} for container in static_containers(layout)
        ],
        "lock": current_lock(layout.state_dir),
        "runs": [run if layout.own_server else brief(run) for run in run_summaries(layout.state_dir)],
    }


def connections_to(layout: Layout, spec: ProbeOptions) -> dict[str, Any]:
    host, port = host_and_port(spec["server"])
    peers = {(address, port) for address in peers_for(host, layout.seconds)}
    # By network namespace, the sockets that are connected to it.
    tables: dict[str, dict[str, list[str]]] = {}
    found = []
    for pid in set(pids()) - {os.getpid()}:
        with contextlib.suppress(OSError):
            network = os.readlink(f"/proc/{pid}/ns/net")
            if network not in tables:
                tables[network] = connected_to(socket_table(pid), peers)
            if tables[network] and (count := len(list(sockets_of(pid, tables[network])))):
                found.append({"process": read_proc(pid, "comm").strip(), "pid": pid, "count": count})
    return {"connections": found, "addresses": sorted(address for address, _ in peers)}
