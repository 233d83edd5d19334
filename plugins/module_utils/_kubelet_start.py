"""Why a running kubelet would not start again. It may have run for months, while its files and the node changed."""

from __future__ import annotations

import contextlib
import glob
import json
import os
from typing import Iterator

from ._errors import ApiwireError
from ._files import read_text
from ._processes import Process
from ._scan import Tree, Unreadable

# A flag wins over the field of the same meaning.
_FLAGS = {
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


def _config_files(flags: dict[str, str]) -> list[str]:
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
    flags, settings, understood = kubelet.flags, {}, True
    program = os.readlink(f"/proc/{kubelet.pid}/exe").replace(" (deleted)", "")
    if not os.access(program, os.X_OK):
        yield f"{program} is gone"
    for path in _config_files(flags):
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
    settings.update({field: flags[flag] for field, flag in _FLAGS.items() if flag in flags})
    if understood:
        yield from _conflicts(settings, flags.get("root-dir", "/var/lib/kubelet"), proc)
