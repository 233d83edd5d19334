"""Stop a control-plane process so that its peers take over at once. The kubelet starts it again."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import time
from typing import Callable, Iterator

from ._api import ApiError
from ._etcd_actions import EtcdAction, restart_etcd_pod
from ._etcd_settings import instance_at
from ._journal import Action
from ._layout import Layout
from ._probe import host_and_port
from ._processes import LISTENING, socket_table, sockets_of
from ._workloads import kubelet_api

# The seconds for an accepted connection to send its request, and then for a request to be answered.
_HANDSHAKES, _REQUESTS = 2, 3
_CLOSES_PORT, _ETCD_STOPS, _LONGEST_DELAY = 10, 15, 300
# The shell deletes the rule when its input closes, and so even if this process is killed.
_KEEP_RULE = '"$0" -w 5 -I "$@" && { echo; read -r _; "$0" -w -D "$@"; }'
_LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-controller-manager"


class DrainedEtcd(EtcdAction):
    server: str


def _wait(until: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not until() and time.monotonic() < deadline:
        time.sleep(0.1)


@contextlib.contextmanager
def _drained(server: str) -> Iterator[None]:
    """Refuse new connections, which a load balancer then takes to another backend. It needs iptables.

    An API server fails the requests that it has accepted and not yet read when it gets SIGTERM.
    """
    address, port = host_and_port(server)
    rule = ["INPUT", "-d", address, "-p", "tcp", "--dport", str(port), "--syn"]
    rule += ["-j", "REJECT", "--reject-with", "tcp-reset"]
    program = "ip6tables" if ":" in address else "iptables"
    # sudo's PATH often lacks these.
    command = ["sh", "-c", f"PATH=$PATH:/usr/sbin:/sbin; {_KEEP_RULE}", program, *rule]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    ) as keeper:
        if keeper.stdout and keeper.stdout.readline():
            time.sleep(_HANDSHAKES)
        yield


def stop_api_server(layout: Layout, spec: Action) -> None:
    """`server` is its advertised address, if there are others to take its connections. `servers` are further ones."""
    old = layout.running("apiserver")
    # It then fails its health check and goes on serving, until the load balancer has noticed.
    delays = any(process.flags.get("shutdown-delay-duration", "0").strip("0hms") for process in old)

    def alive() -> set[int]:
        return {process.pid for process in old} & {process.pid for process in layout.running("apiserver")}

    def terminate() -> None:
        for pid in alive():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)

    def is_closed() -> bool:
        return all(own.state != LISTENING for pid in alive() for own in sockets_of(pid, socket_table()))

    with contextlib.ExitStack() as drains:
        for server in (spec["server"], *spec.get("servers", [])) if old and "server" in spec and not delays else ():
            drains.enter_context(_drained(server))
        terminate()
        _wait(is_closed, _LONGEST_DELAY if delays else _CLOSES_PORT)
    # It would wait a whole minute for watches that never end. A second SIGTERM ends it at once.
    _wait(lambda: not alive(), _REQUESTS)
    terminate()


def stop_stacked_etcd(layout: Layout, spec: DrainedEtcd) -> None:
    """A member fails the requests that reach it as it stops, so the API server at `server` takes none meanwhile."""
    old = instance_at(layout, spec["etcd"]).process
    with _drained(spec["server"]):
        restart_etcd_pod(layout, spec)
        _wait(lambda: not old or old.pid not in {process.pid for process in layout.running("etcd")}, _ETCD_STOPS)


def release_lease(layout: Layout, spec: Action) -> None:
    """A controller manager exits with its Lease held, and none leads until that lapses. This clears its holder."""
    _wait(lambda: not layout.running("controller-manager"), 1)
    # After a failure the Lease lapses as it would have.
    with contextlib.suppress(ApiError):
        api = kubelet_api(layout, spec)
        lease = api.request("GET", _LEASE)
        is_ours = lease["spec"].get("holderIdentity", "").rpartition("_")[0] == socket.gethostname()
        if is_ours and not layout.running("controller-manager"):
            # Its resourceVersion makes this fail if anyone has renewed it since.
            api.request("PUT", _LEASE, {**lease, "spec": {**lease["spec"], "holderIdentity": ""}})
