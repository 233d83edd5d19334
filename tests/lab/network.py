"""Bare machines on a routed network with NAT, each a set of namespaces. Nothing here has a route out.

    controller 203.0.113.1 --- router --- cp1 10.8.0.11, cp2 10.8.0.12, w1 10.8.0.21

The router gives each node 203.0.113.N by 1:1 NAT, for traffic from the controller's side only. As in a cloud, all
traffic between nodes passes it too. Every machine has its own /etc/hosts and no DNS.
"""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .base import ansible_playbook, playbook_argument
from .collection import link_checkout
from .playbook import Run
from .system import LabError, run, write

NODES = {"cp1": 11, "cp2": 12, "w1": 21}
BALANCER = "10.8.0.100"


class Network:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._processes: list[subprocess.Popen[str]] = []
        self._pids: dict[str, int] = {}
        self._user: list[str] = []
        self._runs = 0

    def __enter__(self) -> "Network":
        try:
            self._build()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for process in reversed(self._processes):
            process.kill()
            process.communicate()

    def _hold(self, *argv: str) -> int:
        """A process that keeps its namespaces alive until this one's end closes its input."""
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen([*argv, "sh", "-c", "echo up; exec cat"], text=True, **pipes)
        self._processes.append(process)
        if not process.stdout or not process.stdout.readline():
            raise LabError(f"cannot make namespaces: {process.communicate()[1]}")
        return process.pid

    def enter(self, machine: str, nested: bool = False) -> list[str]:
        """An argv prefix. `nested` is for a caller that is already on one of the machines."""
        return [*([] if nested else self._user), "nsenter", f"--target={self._pids[machine]}", "-n", "-m", "-u"]

    def shell(self, machine: str, script: str) -> str:
        return run(*self.enter(machine), "sh", "-ec", f"PATH=$PATH:/usr/sbin:/sbin\n{script}")

    def start(self, machine: str, *argv: object) -> subprocess.Popen[str]:
        process = subprocess.Popen([*self.enter(machine), *map(str, argv)], stdin=subprocess.DEVNULL, text=True)
        self._processes.append(process)
        return process

    def _build(self) -> None:
        if os.geteuid():
            self._user = ["nsenter", f"--target={self._hold('unshare', '-Ur')}", "-U", "--preserve-credentials"]
        write(self.directory / "resolv.conf", "nameserver 127.0.0.1\n")
        for machine in ("router", "controller", *NODES):
            self._pids[machine] = self._hold(*self._user, "unshare", "-nmu")
            self.set_names(machine, {})
            self.shell(
                machine,
                f"""hostname {machine}; ip link set lo up
                mount --bind {self.directory}/{machine}/hosts /etc/hosts
                mount --bind {self.directory}/resolv.conf /etc/resolv.conf""",
            )
        self.shell("router", f"echo 1 > /proc/sys/net/ipv4/ip_forward; ip address add {BALANCER} dev lo")
        self._link("controller", "203.0.113.1", "203.0.113.254", "203.0.113.0/24")
        for node, number in NODES.items():
            self._link(node, f"10.8.0.{number}", "10.8.0.1", "default")
            python = [*self.enter(node, nested=True), sys.executable]
            write(self.directory / node / "python", f'#!/bin/sh\nexec {" ".join(python)} "$@"\n', 0o755)
        self.set_rules()
        link_checkout(self.directory / "collections")

    def _link(self, machine: str, address: str, gateway: str, beyond: str) -> None:
        self.shell(
            "router",
            f"""ip link add name {machine} type veth peer name eth0 netns {self._pids[machine]}
            ip address add {gateway} peer {address} dev {machine}; ip link set {machine} up""",
        )
        self.shell(
            machine,
            f"""ip address add {address}/32 dev eth0; ip link set eth0 up
            ip route add {gateway} dev eth0; ip route add {beyond} via {gateway}""",
        )

    def set_names(self, machine: str, names: Mapping[str, str]) -> None:
        lines = [
            f"{address} {name}\n" for name, address in {"localhost": "127.0.0.1", machine: "127.0.1.1", **names}.items()
        ]
        write(self.directory / machine / "hosts", "".join(lines))

    def set_rules(self, prerouting: str = "", postrouting: str = "", forward: str = "") -> None:
        """Replace the router's nftables rules with the 1:1 NAT and these."""
        outside = ", ".join(f"203.0.113.{number} : 10.8.0.{number}" for number in NODES.values())
        rules = f"""flush ruleset
            table ip lab {{
                chain prerouting {{
                    type nat hook prerouting priority -100
                    {prerouting}
                    iifname controller dnat to ip daddr map {{ {outside} }}
                }}
                chain postrouting {{
                    type nat hook postrouting priority 100
                    {postrouting}
                }}
                chain forward {{
                    type filter hook forward priority 0
                    {forward}
                }}
            }}
        """
        write(self.directory / "rules.nft", rules)
        self.shell("router", f"nft -f {self.directory}/rules.nft")

    def reset(self) -> None:
        self.set_rules()
        for machine in self._pids:
            self.set_names(machine, {})

    def host(self, node: str) -> dict[str, Any]:
        """A node's inventory variables. Its modules run in its namespaces, and see none of this machine's cluster."""
        return {
            "ansible_host": f"203.0.113.{NODES[node]}",
            "ansible_connection": "local",
            "ansible_become": False,
            "ansible_python_interpreter": str(self.directory / node / "python"),
            "apiwire_root": str(self.directory / node / "root"),
        }

    def playbook(
        self, name: str, inventory: Mapping[str, Any], variables: Mapping[str, Any], args: Sequence[str] = ()
    ) -> Run:
        """Start a playbook on the controller."""
        self._runs += 1
        directory = self.directory / f"run-{self._runs}"
        write(directory / "inventory.json", json.dumps(inventory))
        write(directory / "variables.json", json.dumps({"apiwire_report_dir": str(directory / "report"), **variables}))
        argv = [*self.enter("controller"), ansible_playbook(), playbook_argument(name), *args]
        argv += ["-i", str(directory / "inventory.json"), "-e", f"@{directory / 'variables.json'}"]
        return Run(argv, self.environment(), directory, directory / "report")

    def environment(self) -> dict[str, str]:
        return {
            **{key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")},
            "KUBECONFIG": str(self.directory / "kubeconfig"),
            "ANSIBLE_COLLECTIONS_PATH": str(self.directory / "collections"),
            "ANSIBLE_HOME": str(self.directory / "ansible"),
            "ANSIBLE_PIPELINING": "1",
            "LC_ALL": "C.UTF-8",
        }
