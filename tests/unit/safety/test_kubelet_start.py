"""What can be known beforehand of a kubelet's next start."""

import json
import os
import time

import pytest
from ansible_collections.apiwire.k8s.plugins.module_utils._client_route import is_denied
from ansible_collections.apiwire.k8s.plugins.module_utils._processes import Process
from ansible_collections.apiwire.k8s.plugins.module_utils._restarts import obstacles
from lab.system import write

HEALTHY = {
    "config.yaml": "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n",
    "cpu_manager_state": json.dumps({"policyName": "none"}),
    "memory_manager_state": json.dumps({"policyName": "None"}),
    "proc/swaps": "Filename Type Size Used Priority\n",
    "proc/sys/vm/overcommit_memory": "1\n",
    "proc/sys/kernel/panic": "10\n",
}
SWAP = {"proc/swaps": "Filename Type Size Used Priority\n/swapfile file 1024 0 -2\n"}
DRIFT = {"proc/sys/kernel/panic": "0\n"}
STATIC = {"cpu_manager_state": json.dumps({"policyName": "static"})}


@pytest.mark.parametrize(
    ("config", "files", "flags", "expected"),
    [
        ("", {}, [], None),
        ("cpuManagerPolicy: static", {}, [], "cpuManagerPolicy is static"),
        ('cpuManagerPolicy: "static"  # pinned\r', STATIC, [], None),
        ("", STATIC, [], "cpuManagerPolicy is none"),
        ("", STATIC, ["--cpu-manager-policy=static"], None),
        ("", {"drop-ins/10-cpu.conf": "cpuManagerPolicy: static\n"}, [], "cpuManagerPolicy is static"),
        ("cpuManagerPolicy: static", {"cpu_manager_state": None}, [], None),
        ("memoryManagerPolicy: Static", {}, [], "memoryManagerPolicy is Static"),
        ("protectKernelDefaults: true", {}, [], None),
        ("protectKernelDefaults: true", DRIFT, [], "sysctl -w kernel.panic=10"),
        ("", DRIFT, ["--protect-kernel-defaults"], "kernel.panic is 0"),
        ("", DRIFT, [], None),
        ("", SWAP, [], "swap is on"),
        ("failSwapOn: False", SWAP, [], None),
        ("", SWAP, ["--fail-swap-on=false"], None),
        ("", {**SWAP, "config.yaml": '{"kind": "KubeletConfiguration", "failSwapOn": false}'}, [], None),
        ("maxPods: [110", {}, [], "does not read as YAML"),
        ("", {"config.yaml": ""}, [], "is missing or empty"),
    ],
)
def test_obstacles(tmp_path, config, files, flags, expected):
    for name, text in {**HEALTHY, "config.yaml": f"{HEALTHY['config.yaml']}{config}\n", **files}.items():
        if text is not None:
            write(tmp_path / name, text)
    places = [f"--config={tmp_path}/config.yaml", f"--config-dir={tmp_path}/drop-ins", f"--root-dir={tmp_path}"]
    kubelet = Process(os.getpid(), "kubelet", ["kubelet", *places, *flags], time.time() - 60)
    found = list(obstacles(kubelet, str(tmp_path / "proc")))
    assert [expected in why for why in found] == [True] if expected else found == []


@pytest.mark.parametrize(
    ("address", "allow", "deny", "expected"),
    [
        ("192.0.2.1", [], [], False),
        ("192.0.2.1", ["127.0.0.0/8"], ["0.0.0.0/0", "::/0"], True),
        ("192.0.2.1", ["::1/128", "192.0.2.0/24"], ["0.0.0.0/0", "::/0"], False),
        ("2001:db8::1", ["192.0.2.0/24"], ["0.0.0.0/0", "::/0"], True),
        ("2001:db8::1", [], ["0.0.0.0/0"], False),
    ],
)
def test_a_units_address_filter(address, allow, deny, expected):
    assert is_denied(address, {"IPAddressAllow": allow, "IPAddressDeny": deny}) is expected
