"""The external load balancer: one haproxy for each port, so that closing one leaves the others' connections alone."""

import re
from collections.abc import Sequence

from ..system import LabError, wait_for, write
from . import units
from .layout import BIND_PORT, Layout
from .machines import Machines

_CONFIG = """\
global
    maxconn 1000
    nbthread 1
defaults
    mode tcp
    timeout connect 3s
    timeout check 10s
    timeout client 1h
    timeout server 1h
    option redispatch 1
listen kube-api
    bind {bind}
    balance roundrobin
    option httpchk GET /readyz
"""
_CHECK = " check check-ssl verify none inter 3s fastinter 1s downinter 500ms rise 1 fall 2"


class Balancer:
    def __init__(self, layout: Layout, machines: Machines) -> None:
        self._layout, self._machines = layout, machines

    def free_port(self) -> int:
        return next(port for port in range(9443, 65536) if not self._is_open(port))

    def open(self, port: int, backends: Sequence[str]) -> None:
        """Only the lab's own API servers get a health check: any other backend is a test's deliberate choice."""
        checked = {self._layout.server(node, BIND_PORT) for node in self._layout.control_plane}
        servers = "".join(f"    server s{i} {at}{_CHECK * (at in checked)}\n" for i, at in enumerate(backends))
        config = f"/etc/haproxy/{port}.cfg"
        bind = f":::{port} v4v6" if self._layout.is_dual_stack else f":{port}"
        write(self._layout.path("lb", config), _CONFIG.format(bind=bind) + servers)
        self._machines.run("lb", "haproxy", "-c", "-f", config)
        old = self._workers(port)
        if self._is_open(port):
            self._machines.run("lb", "systemctl", "kill", "--kill-who=main", "--signal=USR2", f"haproxy-{port}")
        else:
            units.add_service(self._layout.path("lb"), f"haproxy-{port}", f"haproxy -W -db -f {config}")
            self._machines.run("lb", "systemctl", "start", f"haproxy-{port}")
        wait_for(f"haproxy on port {port}", lambda: (now := self._workers(port)) and not now & old)

    def close(self, port: int) -> None:
        if not self._is_open(port):
            raise LabError(f"port {port} is not open")
        self._machines.run("lb", "systemctl", "stop", f"haproxy-{port}")
        units.remove_service(self._layout.path("lb"), f"haproxy-{port}")
        self._layout.path("lb", f"/etc/haproxy/{port}.cfg").unlink()

    def _is_open(self, port: int) -> bool:
        return self._layout.path("lb", f"{units.UNITS}/haproxy-{port}.service").exists()

    def _workers(self, port: int) -> set[str]:
        """The processes that accept connections on the port, less haproxy's master."""
        script = f"systemctl show --value -p MainPID haproxy-{port}; ss -Hltnp sport = :{port}"
        master, _, listeners = self._machines.run("lb", "sh", "-c", script).partition("\n")
        return set(re.findall(r"pid=(\d+)", listeners)) - {master}
