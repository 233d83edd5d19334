"""A light lab behind NAT, in network namespaces that have no route to anything else. Needs root.

    outside                gateway                          inside
    198.51.100.50 -------- 198.51.100.1 (tinyproxy)
                           198.51.100.10 <- 1:1 NAT ->      10.8.0.10 (the load balancer)
                           10.8.0.1 ----------------------- the nodes

Only outside knows the public name, and only inside and the gateway know the inside name. Ansible runs outside, and
its modules inside.
"""

import contextlib
import ctypes
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from .light import LightLab
from .proxies import Proxy, tinyproxy
from .system import LabError, run, write

INSIDE_NAME, INSIDE_ADDRESS = "api.internal.example.test", "10.8.0.10"
PUBLIC_NAME, PUBLIC_ADDRESS = "api.example.test", "198.51.100.10"
GATEWAY = "198.51.100.1"
_CLONE_FS = 0x200
_NAT = f"""
table ip nat {{
  chain arriving {{ type nat hook prerouting priority -100; iifname "wan" ip daddr {PUBLIC_ADDRESS} dnat to {INSIDE_ADDRESS}; }}
  chain leaving {{ type nat hook postrouting priority 100; oifname "wan" ip saddr {INSIDE_ADDRESS} snat to {PUBLIC_ADDRESS}; }}
}}
"""  # noqa: E501


class Site:
    """A network, and a view of names, of its own. Both end when `holder`'s input closes."""

    def __init__(self, holder: subprocess.Popen, directory: Path, names: dict[str, str]) -> None:
        if not holder.stdout.readline():
            raise LabError("cannot make a network namespace")
        self.pid, self._directory = holder.pid, directory
        self.prefix = ["nsenter", f"--target={self.pid}", "--net", "--mount", f"--wd={directory}"]
        self.know(names)
        write(directory / "nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n")
        for name in ("hosts", "nsswitch.conf"):
            self.run("mount", "--bind", directory / name, f"/etc/{name}")
        self.ip("link set lo up")

    def know(self, names: dict[str, str]) -> None:
        lines = [f"{address} {name}\n" for name, address in {"localhost": "127.0.0.1", **names}.items()]
        write(self._directory / "hosts", "".join(lines))

    def run(self, *argv: object, input: str | None = None) -> str:
        return run(*self.prefix, *argv, input=input)

    def ip(self, *commands: str) -> None:
        self.run("ip", "-batch", "-", input="".join(f"{command}\n" for command in commands))

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call it in a thread that lives here, as do the threads and processes that it starts."""
        with ThreadPoolExecutor(1, initializer=self._enter) as pool:
            return pool.submit(function, *args).result()

    def _enter(self) -> None:
        libc = ctypes.CDLL(None, use_errno=True)
        with open(f"/proc/{self.pid}/ns/net") as net, open(f"/proc/{self.pid}/ns/mnt") as mounts:
            if libc.unshare(_CLONE_FS) or libc.setns(net.fileno(), 0) or libc.setns(mounts.fileno(), 0):
                raise LabError(f"cannot enter a site: {os.strerror(ctypes.get_errno())}")


class _PrivateLab(LightLab):
    lb_host = INSIDE_NAME

    def __init__(self, inside: Site, outside: Site) -> None:
        self._inside, self._outside = inside, outside
        super().__init__(cp=1, workers=1)
        write(self.directory / "python", f'#!/bin/sh\nexec {" ".join(inside.prefix)} {sys.executable} "$@"\n', 0o755)

    def on_controller(self) -> list[str]:
        return self._outside.prefix

    def kubectl_command(self) -> list[str]:
        return self._inside.prefix + super().kubectl_command()[len(self._outside.prefix) :]

    def inventory(self) -> dict[str, Any]:
        inventory = super().inventory()
        inventory["all"]["vars"]["ansible_python_interpreter"] = str(self.directory / "python")
        return inventory


@dataclass
class Sites:
    lab: LightLab
    inside: Site
    outside: Site
    proxy: Proxy


@contextlib.contextmanager
def behind_nat() -> Iterator[Sites]:
    if os.geteuid():
        pytest.skip("network namespaces need root")
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="apiwire-sites-")))

        def site(name: str, names: dict[str, str]) -> Site:
            argv = ["unshare", "--net", "--mount", "--propagation=private", "sh", "-c", "echo; exec cat"]
            holder = stack.enter_context(subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            return Site(holder, directory / name, names)

        inside, gateway = (site(name, {INSIDE_NAME: INSIDE_ADDRESS}) for name in ("inside", "gateway"))
        outside = site("outside", {PUBLIC_NAME: PUBLIC_ADDRESS})
        gateway.ip(
            f"link add lan up type veth peer name eth0 netns {inside.pid}",
            f"link add wan up type veth peer name eth0 netns {outside.pid}",
            "address add 10.8.0.1/24 dev lan",
            f"address add {GATEWAY}/24 dev wan",
            f"address add {PUBLIC_ADDRESS}/24 dev wan",
        )
        gateway.run("sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward")
        gateway.run("nft", "-f", "-", input=_NAT)
        inside.ip("link set eth0 up", f"address add {INSIDE_ADDRESS}/24 dev eth0", "route add default via 10.8.0.1")
        outside.ip("link set eth0 up", "address add 198.51.100.50/24 dev eth0")

        proxy = stack.enter_context(tinyproxy(directory, GATEWAY, 3128, gateway.prefix))
        lab = stack.enter_context(inside.call(_PrivateLab, inside, outside))
        yield Sites(lab, inside, outside, proxy)
