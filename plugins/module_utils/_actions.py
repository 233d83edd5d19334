"""What a step does around its change: check first, make a process load it, and prove that it did.

A check or a proof raises StepError while it does not hold.
"""

from __future__ import annotations

import contextlib
import ipaddress
import os
import signal
import ssl
import time
from typing import Any, Callable
from urllib.parse import urlencode

from ._api import ApiError
from ._client_route import client_reaches, proxies_of, proxy_address
from ._commands import run_command
from ._errors import StepError
from ._files import CERTIFICATE, read_text
from ._journal import Action
from ._layout import Layout
from ._probe import host_and_port, peers_for, probe
from ._processes import (
    LISTENING,
    Process,
    Socket,
    find_processes,
    named_processes,
    peers_of,
    read_proc,
    socket_table,
    sockets_of,
)
from ._proxy_metrics import proxy_metrics
from ._restarts import kubelet_can_restart
from ._scan import values
from ._static_pods import accepts_connections, restart_static_container, static_container_lasts
from ._workloads import (
    await_apis,
    endpoints_exclude,
    kubelet_api,
    own_pod_replaced,
    pod_is_admitted,
    restart_own_pod,
    restart_workload,
    rolled_out,
    tunnel_verifies,
)

# Both start new workers and let the old ones finish their connections.
_RELOAD = {"nginx": signal.SIGHUP, "haproxy": signal.SIGUSR2}
# A kubelet refreshes a pod's ConfigMap volumes every 60 to 90 s.
_VOLUME_SYNC = 150


def _takes_loopback(socket: Socket, port: int) -> bool:
    host = ipaddress.ip_address(socket.local[0])
    return socket.state == LISTENING and socket.local[1] == port and (host.is_loopback or host.is_unspecified)


def _family(layout: Layout, port: int) -> tuple[Process, list[Process]]:
    """The master of the proxy that listens on a port, and its workers. A node may run others, such as an ingress."""
    running = find_processes(layout.root, named_processes())
    proxies = {process.pid: process for process in running if process.name in _RELOAD}
    table = socket_table()
    for process in proxies.values():
        if any(_takes_loopback(at, port) for at in sockets_of(process.pid, table)):
            master = proxies.get(process.parent, process)
            return master, [worker for worker in proxies.values() if worker.parent == master.pid]
    raise StepError(f"no nginx or haproxy listens on port {port}")


def _is_mounted_alone(pid: int, path: str) -> bool:
    for line in read_proc(pid, "mountinfo").splitlines():
        point = line.split()[4]
        # Only a likely name is looked at, since looking at a dead network mount can hang.
        if point.endswith((".conf", ".cfg")):
            with contextlib.suppress(OSError):
                if os.path.samefile(f"/proc/{pid}/root{point}", path):
                    return True
    return False


def local_proxy_can_reload(layout: Layout, spec: Action) -> None:
    master, workers = _family(layout, spec["port"])
    if not workers:
        raise StepError(f"this {master.name} has no master process, so it cannot reload. Change {spec['path']} by hand")
    if _is_mounted_alone(master.pid, spec["path"]):
        raise StepError(
            f"{master.name} mounts {spec['path']} and not its directory, so it would never see a replaced file. "
            "Change it by hand, and restart the pod"
        )


def reload_local_proxy(layout: Layout, spec: Action) -> None:
    master, _ = _family(layout, spec["port"])
    os.kill(master.pid, _RELOAD[master.name])


def local_proxy_reloaded(layout: Layout, spec: Action) -> None:
    """A master that refuses its file keeps its old workers, and starts none."""
    master, workers = _family(layout, spec["port"])
    if not any(worker.started > spec["since"] - 0.05 for worker in workers):
        raise StepError(f"{master.name} has not loaded {spec['path']}; its log says why")


def reaches(layout: Layout, spec: Action) -> None:
    """The server verifies in full from here, on every connection, and accepts the credential."""
    result = probe(spec, layout.seconds)
    # A client moves on to a name's next address if one cannot be connected to.
    attempts = [attempt for attempt in result["attempts"] if attempt["stage"] != "connect"] or result["attempts"]
    for attempt in attempts:
        if attempt["stage"] != "done":
            raise StepError(f"{spec['server']} does not verify from this node: {attempt['detail']}")
        if attempt["status"] != 200 and (result["identity"] == "loaded" or attempt["status"] not in (401, 403)):
            raise StepError(f"{spec['server']} answers HTTP {attempt['status']} to {spec.get('credential')}")


def is_running(layout: Layout, spec: Action) -> None:
    if not layout.running(spec["process"]):
        raise StepError(f"the {spec['process']} is not running on this node")


def restart_service(_: Layout, spec: Action) -> None:
    run_command("systemctl", spec.get("verb", "restart"), spec["unit"], seconds=120)


def restart_static_pod(layout: Layout, spec: Action) -> None:
    # Unlike an edit to the manifest, this works even if the kubelet has never reached the API.
    for process in layout.running(spec["process"]):
        with contextlib.suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGTERM)


def restart_pod(layout: Layout, spec: Action) -> None:
    """Replace this node's pod of a DaemonSet. If no new one could be made, kube-proxy restarts inside the old one."""
    (_restart_in_pod if spec.get("in_place") else restart_own_pod)(layout, spec)


def _restart_in_pod(layout: Layout, spec: Action) -> None:
    deadline = time.monotonic() + _VOLUME_SYNC
    while not all(_has_mounted(process, spec["loads"]) for process in layout.running("kube-proxy")):
        if time.monotonic() > deadline:
            raise StepError(f"the kubelet has not given kube-proxy's pod the new ConfigMap in {_VOLUME_SYNC} s")
        time.sleep(1)
    restart_static_pod(layout, {"op": "restart_static_pod", "process": "kube-proxy"})


def _has_mounted(process: Process, server: str) -> bool:
    with contextlib.suppress(OSError):
        mounted = read_text(f"/proc/{process.pid}/root/var/lib/kube-proxy/kubeconfig.conf")
        return [*map(host_and_port, values(mounted, "server"))] == [host_and_port(server)]
    return False


def _restarted(layout: Layout, spec: Action) -> Process:
    # Start times are counted in clock ticks, hence the margin.
    fresh = [process for process in layout.running(spec["process"]) if process.started > spec["since"] - 0.05]
    if not fresh:
        raise StepError(f"no new {spec['process']} process has started")
    return fresh[-1]


def has_started(layout: Layout, spec: Action) -> None:
    """For a process that a later step proves in full."""
    _restarted(layout, spec)


def connected(layout: Layout, spec: Action) -> None:
    """A new process holds a connection to the server, or to the proxy that its own settings send it through."""
    process = _restarted(layout, spec)
    peers = peers_of(list(sockets_of(process.pid, socket_table())))
    for host, port in (host_and_port(spec["server"]), *map(proxy_address, proxies_of(process).values())):
        if any((address, port) in peers for address in peers_for(host, layout.seconds)):
            return
    raise StepError(f"the new {spec['process']} has no connection to {spec['server']}")


def has_loaded(layout: Layout, spec: Action) -> None:
    """A process that started after a file was written holds a connection to the server."""
    # A kubelet soon points its link at a newer file, so what counts then is the step's own start.
    connected(layout, {**spec, "since": min(os.stat(spec["path"]).st_ctime, spec["since"])})


def proxy_synced(layout: Layout, spec: Action) -> None:
    """A new kube-proxy has been answered by the server and has written its rules."""
    process = _restarted(layout, {**spec, "process": "kube-proxy"})
    metrics = proxy_metrics(list(sockets_of(process.pid, socket_table())), layout.seconds)
    if metrics is None and time.time() - process.started > 15:
        # Its metrics are turned off, so a connection that lasts is all there is to see.
        connected(layout, {**spec, "process": "kube-proxy"})
        return
    requests = metrics["requests"] if metrics else {}
    answered = [host_and_port(host) for host, codes in requests.items() if "200" in codes]
    if not (metrics and metrics["synced"] and host_and_port(spec["server"]) in answered):
        raise StepError(f"the new kube-proxy has not synced from {spec['server']}")


def await_proxy(layout: Layout, spec: Action) -> None:
    """Give this node's kube-proxy, if it has one, a minute to sync. Whether it did is judged afterwards."""
    api = kubelet_api(layout, spec)
    query = urlencode({"fieldSelector": "spec.nodeName=" + spec["node"], "labelSelector": "k8s-app=kube-proxy"})
    with contextlib.suppress(ApiError):
        if not list(api.items(f"/api/v1/namespaces/kube-system/pods?{query}")):
            return
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        for process in layout.running("kube-proxy"):
            metrics = proxy_metrics(list(sockets_of(process.pid, socket_table())), layout.seconds)
            if metrics and metrics["synced"]:
                return
        time.sleep(0.5)


def serves(layout: Layout, spec: Action) -> None:
    """The server presents the certificate that is in the file."""
    on_disk = [ssl.PEM_cert_to_DER_cert(pem) for pem in CERTIFICATE.findall(read_text(spec["path"]))[:1]]
    attempts = probe({"server": spec["server"], "server_name": "kubernetes"}, layout.seconds)["attempts"]
    if on_disk != [ssl.PEM_cert_to_DER_cert(seen["certificate"]) for seen in attempts if "certificate" in seen][:1]:
        raise StepError(f"{spec['server']} does not serve {spec['path']}")


def api_server_runs(layout: Layout, spec: Action) -> None:
    """This node's only API server has this value of a flag, and is ready."""
    if [process.flags.get(spec["flag"]) for process in layout.running("apiserver")] != [spec["value"]]:
        raise StepError(f"the API server has not started again with the new --{spec['flag']}")
    server, credential = layout.own_server or "", layout.kubeconfigs.get("kubelet")
    reaches(layout, {"op": "reaches", "server": server, "path": "/readyz", "credential": credential})


def hold(_: Layout, spec: Action) -> None:
    time.sleep(spec["seconds"])


# Journals store these names and their arguments, so none may change or go.
USUAL_ACTIONS: dict[str, Callable[[Layout, Any], None]] = {
    "reaches": reaches,
    "client_reaches": client_reaches,
    "kubelet_can_restart": kubelet_can_restart,
    "is_running": is_running,
    "restart_service": restart_service,
    "restart_static_pod": restart_static_pod,
    "restart_own_pod": restart_pod,
    "connected": connected,
    "has_loaded": has_loaded,
    "proxy_synced": proxy_synced,
    "await_proxy": await_proxy,
    "serves": serves,
    "has_started": has_started,
    "api_server_runs": api_server_runs,
    "await_apis": await_apis,
    "endpoints_exclude": endpoints_exclude,
    "pod_is_admitted": pod_is_admitted,
    "restart_workload": restart_workload,
    "rolled_out": rolled_out,
    "own_pod_replaced": own_pod_replaced,
    "tunnel_verifies": tunnel_verifies,
    "local_proxy_can_reload": local_proxy_can_reload,
    "reload_local_proxy": reload_local_proxy,
    "local_proxy_reloaded": local_proxy_reloaded,
    "hold": hold,
    "restart_static_container": restart_static_container,
    "static_container_lasts": static_container_lasts,
    "accepts_connections": accepts_connections,
}
