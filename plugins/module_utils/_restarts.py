"""What every restart must meet, whichever remedy or journal asks for it.

Before it, the process can come back. After it, one process lasts and does its work, and the pods that were ready are.
"""

from __future__ import annotations

import contextlib
import glob
import json
import os
import re
import socket
import time
from typing import Any, Iterator
from urllib.parse import quote, urlencode

from ._api import Api, ApiError, node_api, seconds_of
from ._errors import ApiwireError, StepError
from ._files import read_text
from ._journal import Action
from ._layout import Layout
from ._processes import Process, peers_of, socket_table, sockets_of
from ._scan import Tree, Unreadable, values
from ._workloads import pod_is_admitted

# A kubelet connects and renews its lease first, and only then starts the managers whose errors make it exit.
LASTS = {"kubelet": 10, "apiserver": 5, "controller-manager": 5, "scheduler": 5, "kube-proxy": 3}
# The kubelet waits this long at most to start a container again, unless the last one ran for twice as long.
LONGEST_BACK_OFF = 300
_LEADER_LEASES = {"controller-manager": "kube-controller-manager", "scheduler": "kube-scheduler"}
_LEASES = "/apis/coordination.k8s.io/v1/namespaces/{}/leases/{}"
_FILE_FLAG = re.compile(r"(?!log-).*(config|file|-key|-certificate)")
# A flag wins over the field of the same meaning.
_KUBELET_FLAGS = {
    "cpuManagerPolicy": "cpu-manager-policy",
    "memoryManagerPolicy": "memory-manager-policy",
    "protectKernelDefaults": "protect-kernel-defaults",
    "failSwapOn": "fail-swap-on",
}
_CHECKPOINTS = {"cpuManagerPolicy": "cpu_manager_state", "memoryManagerPolicy": "memory_manager_state"}
# From setupKernelTunables in the kubelet's container manager.
_KERNEL_DEFAULTS = {
    "vm.overcommit_memory": "1",
    "vm.panic_on_oom": "0",
    "kernel.panic": "10",
    "kernel.panic_on_oops": "1",
    "kernel.keys.root_maxkeys": "1000000",
    "kernel.keys.root_maxbytes": "25000000",
}
_TRUE, _FALSE = ("true", "yes", "on"), ("false", "no", "off")


class CrashLoop(StepError):
    """Waiting longer would not help."""


def _restarted_by(spec: Action) -> str | None:
    if spec["op"] == "stop_api_server":
        return "apiserver"
    keys = {"restart_service": "unit", "restart_static_pod": "process", "restart_own_pod": "daemonset"}
    name = spec.get(keys.get(spec["op"], ""))
    return str(name) if name in LASTS else None


def _proved_by(spec: Action) -> str | None:
    if spec["op"] in ("connected", "has_loaded"):
        return spec["process"]
    return {"proxy_synced": "kube-proxy", "api_server_runs": "apiserver"}.get(spec["op"])


def is_ready(item: dict[str, Any]) -> bool:
    conditions = item.get("status", {}).get("conditions") or []
    return any((condition["type"], condition["status"]) == ("Ready", "True") for condition in conditions)


def _should_be_ready(pod: dict[str, Any]) -> bool:
    """A Job's pod ends by itself."""
    ended = pod["spec"].get("restartPolicy") != "Always" and pod["status"].get("phase") in ("Succeeded", "Failed")
    return not ended and "deletionTimestamp" not in pod["metadata"]


class Restarts:
    """Those of one step. A process that the step has no proof for is not expected to reach the API yet."""

    def __init__(self, layout: Layout, reload: list[Action], prove: list[Action]) -> None:
        self._layout, self._reload, self._prove = layout, reload, prove
        self._restarted = {name for name in map(_restarted_by, reload) if name}
        self._proved = {name for name in map(_proved_by, prove) if name}
        self._old: list[Process] = []
        self._new: dict[str, set[int]] = {name: set() for name in self._restarted}
        self._renewals: dict[str, str | None] = {}
        self._was_ready: set[str] = set()
        self._node = ""

    @property
    def watch(self) -> int:
        """The seconds for which its processes are watched, on top of the time that they take to start."""
        return max((LASTS[name] for name in self._proved | self._restarted), default=0)

    def check(self) -> None:
        """Raise if something is known to keep a process from coming back."""
        for spec in self._reload:
            if spec["op"] == "restart_own_pod" and spec.get("in_place") and spec["daemonset"] != "kube-proxy":
                raise StepError(f"its pod of {spec['daemonset']} would not be replaced: {spec['in_place']}")
        for spec in self._prove:
            if spec["op"] == "rolled_out":
                pod_is_admitted(self._layout, spec)
        if "kubelet" in self._restarted:
            kubelet_can_restart(self._layout, {"op": "kubelet_can_restart"})
        for name in sorted(self._restarted - {"kubelet"}):
            for process in self._layout.running(name):
                _check_files(process)

    def begin(self) -> None:
        """Note what there is to lose. The change is written by now, so a credential that was wrong works."""
        self._old = [process for name in self._restarted for process in self._layout.running(name)]
        kubelets = [process for process in self._old if process.name == "kubelet"]
        if kubelets and "kubelet" in self._proved:
            try:
                self._was_ready = {name for name, ready in self._readiness(kubelets[0]).items() if ready}
            except ApiError as error:
                if peers_of(list(sockets_of(kubelets[0].pid, socket_table()))):
                    raise StepError(f"this node's pods could not be listed before a restart: {error}") from None

    def await_back_off(self) -> None:
        """Our SIGTERM counts as a crash, so the kubelet may wait for longer than a step does to start the container."""
        stops = ("restart_static_pod", "stop_api_server")
        signalled = any(spec["op"] in stops or spec.get("in_place") for spec in self._reload)
        settled = self._old and all(time.time() - process.started > 2 * LONGEST_BACK_OFF for process in self._old)
        deadline = time.monotonic() + (LONGEST_BACK_OFF if signalled and self._proved and not settled else 0)
        while time.monotonic() < deadline and not all(self._new.values()) and self._layout.running("kubelet"):
            time.sleep(0.25)
            self.observe()

    def observe(self) -> None:
        """Count the new processes. One exit can be bad luck, such as a lost election."""
        for name, seen in self._new.items():
            alive = {process.pid for process in self._layout.running(name)} - {old.pid for old in self._old}
            seen.update(alive)
            if len(seen - alive) > 1 and (name == "kubelet" or name in self._proved):
                raise CrashLoop(f"the {name} starts and then exits, again and again. {_where_to_look(name)}")

    def prove(self) -> None:
        """Raise until each process has lasted, and does its work."""
        for name in sorted(self._proved | (self._restarted & {"kubelet"})):
            process = self._lasting(name)
            if name == "kubelet" and name in self._proved:
                self._check_node_lease(process)
            elif name in _LEADER_LEASES:
                self._check_leader_lease(process)

    def settle(self) -> None:
        """Raise until what was ready is ready again. Up to Kubernetes 1.34 a new kubelet starts every probe afresh."""
        if self._was_ready:
            readiness = self._readiness(self._lasting("kubelet"))
            if waiting := sorted(name for name in self._was_ready if readiness.get(name) is False):
                more = f" and {len(waiting) - 5} more" if len(waiting) > 5 else ""
                raise StepError(f"{', '.join(waiting[:5])}{more}: ready before the kubelet's restart, and not now")

    def _lasting(self, name: str) -> Process:
        process = max(self._layout.running(name), key=lambda candidate: candidate.started, default=None)
        if not process or time.time() - process.started < LASTS[name]:
            raise StepError(f"no new {name} has run for {LASTS[name]} s. {_where_to_look(name)}")
        return process

    def _api(self, process: Process) -> Api:
        """With the process's own kubeconfig, so that it needs no other permission."""
        path = process.flags.get("kubeconfig") or self._layout.kubeconfigs.get(process.name, "")
        if not (servers := values(read_text(path), "server")):
            raise ApiError(f"{path} names no server")
        return node_api(servers[0], path, self._layout.seconds)

    def _node_name(self, kubelet: Process) -> str:
        if not self._node:
            review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
            answer = self._api(kubelet).request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review)
            name = answer["status"]["userInfo"]["username"].partition("system:node:")[2]
            self._node = name or (kubelet.flags.get("hostname-override") or socket.gethostname()).lower()
        return self._node

    def _readiness(self, kubelet: Process) -> dict[str, bool]:
        api, node = self._api(kubelet), self._node_name(kubelet)
        readiness = {f"Node {node}": is_ready(api.request("GET", f"/api/v1/nodes/{quote(node)}"))}
        for pod in api.items(f"/api/v1/pods?{urlencode({'fieldSelector': 'spec.nodeName=' + node})}"):
            if _should_be_ready(pod):
                readiness["Pod {namespace}/{name}".format(**pod["metadata"])] = is_ready(pod)
        return readiness

    def _check_node_lease(self, kubelet: Process) -> None:
        lease = self._api(kubelet).request("GET", _LEASES.format("kube-node-lease", quote(self._node_name(kubelet))))
        renewed = lease["spec"].get("renewTime")
        # The kubelet writes this time, so it is by this node's clock.
        if not renewed or seconds_of(renewed) < int(kubelet.started):
            raise StepError(f"the new kubelet has not renewed its node's Lease. {_where_to_look('kubelet')}")

    def _check_leader_lease(self, process: Process) -> None:
        """The leader may be another node's, with another clock, so the Lease is seen to change."""
        flags, name = process.flags, process.name
        if not _elects(process):
            return
        namespace = flags.get("leader-elect-resource-namespace", "kube-system")
        path = _LEASES.format(quote(namespace), quote(flags.get("leader-elect-resource-name", _LEADER_LEASES[name])))
        renewed = self._api(process).request("GET", path)["spec"].get("renewTime")
        if self._renewals.setdefault(name, renewed) == renewed:
            raise StepError(f"no {name} renews the leader's Lease. {_where_to_look(name)}")


def _elects(process: Process) -> bool:
    """A scheduler's file may turn the election off, or give its Lease another name."""
    with contextlib.suppress(OSError, ApiwireError):
        config = read_text(f"/proc/{process.pid}/root{process.flags.get('config', '')}")
        if re.search(r"""leaderElect"?:\s*false|resourceName(space)?"?:\s*(?!["']?kube-s)\S""", config):
            return False
    return process.flags.get("leader-elect") != "false"


def _check_files(process: Process) -> None:
    for flag, path in process.flags.items():
        named = _FILE_FLAG.fullmatch(flag) and path.startswith("/") and "," not in path
        root = f"/proc/{process.pid}/root"
        if named and not os.path.lexists(root + path) and os.path.isdir(root):
            raise StepError(f"the {process.name} would not come back: {path}, which its --{flag} names, is gone")


def config_files(flags: dict[str, str]) -> list[str]:
    directory = flags.get("config-dir")
    drop_ins = glob.glob(os.path.join(glob.escape(directory), "**", "*.conf"), recursive=True) if directory else []
    return [path for path in (flags.get("config"), *sorted(drop_ins)) if path]


def _fields(text: str) -> dict[str, str]:
    return {key.value or "": value.value or "" for root in Tree(text).documents[:1] for key, value in root.pairs}


def _conflicts(settings: dict[str, str], root_dir: str, proc: str) -> Iterator[str]:
    for field, name in _CHECKPOINTS.items():
        path, expected = os.path.join(root_dir, name), settings.get(field) or "none"
        with contextlib.suppress(OSError, ApiwireError, ValueError, LookupError, TypeError):
            stored = json.loads(read_text(path))["policyName"]
            if stored.lower() != expected.lower():
                yield f"{field} is {expected}, but {path} is for {stored}. Drain the node and remove that file first"
    if settings.get("protectKernelDefaults", "").lower() in _TRUE:
        for name, expected in _KERNEL_DEFAULTS.items():
            with contextlib.suppress(OSError):
                actual = read_text(os.path.join(proc, "sys", *name.split("."))).strip()
                if actual != expected:
                    yield f"protectKernelDefaults is on, and {name} is {actual}. Run `sysctl -w {name}={expected}`"
    if settings.get("failSwapOn", "").lower() not in _FALSE:
        with contextlib.suppress(OSError):
            if len(read_text(os.path.join(proc, "swaps")).strip().splitlines()) > 1:
                yield "swap is on, and failSwapOn is not false. Turn swap off, or set failSwapOn"


def obstacles(kubelet: Process, proc: str = "/proc") -> Iterator[str]:
    """Why a running kubelet would not start again. It may have run for months, while its files and node changed."""
    flags, settings, understood = kubelet.flags, {}, True
    program = os.readlink(f"/proc/{kubelet.pid}/exe").replace(" (deleted)", "")
    if not os.access(program, os.X_OK):
        yield f"{program} is gone"
    for path in config_files(flags):
        if not (os.path.isfile(path) and os.path.getsize(path)):
            yield f"{path} is missing or empty"
            return
        try:
            settings.update(_fields(read_text(path)))
        except Unreadable:
            # One that it has loaded is only beyond our reader.
            understood = False
            if os.stat(path).st_ctime > kubelet.started:
                yield f"{path} has changed since it started, and does not read as YAML"
    settings.update({field: flags[flag] for field, flag in _KUBELET_FLAGS.items() if flag in flags})
    if understood:
        yield from _conflicts(settings, flags.get("root-dir", "/var/lib/kubelet"), proc)


def kubelet_can_restart(layout: Layout, _: Action) -> None:
    for process in layout.running("kubelet"):
        for why in obstacles(process):
            raise StepError(f"the kubelet would not come back from a restart: {why}")


def _where_to_look(name: str) -> str:
    return "Read `journalctl -u kubelet`" if name == "kubelet" else "Read its log in /var/log/pods"
