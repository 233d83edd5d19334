"""Times the plan against one read of the same hosts' variables, inside ansible-playbook.

    python tests/benchmarks/plan.py [--hosts 5000] [--rounds 3]

The read is the cheapest there is: one variable of each host. Times are CPU seconds of the task's own process, so
Ansible's start-up and other load on the machine are left out.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from lab.base import ansible_playbook
from lab.collection import link_checkout
from lab.system import run, write

SHARED = {"kube_apiserver_port": 6443, "loadbalancer_apiserver_port": 6443, "kube_network_plugin": "calico"}
TOPOLOGIES = {
    "kubespray, local proxy": SHARED,
    "kubespray, external LB": {
        **SHARED,
        "loadbalancer_apiserver": {"address": "192.0.2.100", "port": 443},
        "loadbalancer_apiserver_localhost": False,
        "apiserver_loadbalancer_domain_name": "api.example.test",
    },
    "kubespray, templated LB": {
        **SHARED,
        "kube_vip_address": "192.0.2.100",
        "loadbalancer_apiserver": {"address": "{{ kube_vip_address }}", "port": "{{ kube_apiserver_port }}"},
        "apiserver_loadbalancer_domain_name": "api.{{ cluster_name }}",
        "cluster_name": "example.test",
    },
    "apiwire_endpoint": {"apiwire_installer": "kubeadm", "apiwire_endpoint": "api.example.test:443"},
}
WORK = {
    "read": "groups.all | map('extract', hostvars, 'ip') | list",
    "plan": "(hostvars | apiwire.k8s.endpoint_plan(groups, kubernetes_version='1.34')).hosts",
}
CLOCK = """
import time
class FilterModule:
    def filters(self):
        return {"cpu": lambda _: time.process_time()}
"""


def inventory(count, variables):
    hosts = [(f"n{n}", {"ip": f"10.1.{n // 250}.{n % 250 + 1}", "ansible_hostname": f"n{n}"}) for n in range(count)]
    groups = {"kube_control_plane": {"hosts": dict(hosts[:3])}, "kube_node": {"hosts": dict(hosts[3:])}}
    return {"all": {"vars": variables, "children": groups}}


def measure(directory, count, rounds, variables):
    def task(kind, number):
        # `0 | cpu` would be folded into a constant when the template is compiled.
        timed = f"{{% set t = groups | cpu %}}{{{{ {WORK[kind]} | length }}}} {{{{ (groups | cpu) - t }}}}"
        return {"set_fact": {f"{kind}{number}": timed}}

    names = [(kind, number) for number in range(rounds) for kind in WORK]
    content = "\n".join(f"{kind} {{{{ {kind}{number} }}}}" for kind, number in names)
    tasks = [*(task(*name) for name in names), {"copy": {"dest": str(directory / "times"), "content": content}}]
    write(directory / "play.json", json.dumps([{"hosts": "localhost", "gather_facts": False, "tasks": tasks}]))
    write(directory / "hosts.json", json.dumps(inventory(count, variables)))
    env = os.environ | {"ANSIBLE_COLLECTIONS_PATH": str(directory), "ANSIBLE_HOME": str(directory / "home")}
    run(ansible_playbook(), "-i", directory / "hosts.json", directory / "play.json", env=env)
    rows = [line.split() for line in (directory / "times").read_text().splitlines()]
    assert all(int(seen) == count for _, seen, _ in rows)
    return [statistics.median(float(row[2]) for row in rows if row[0] == kind) for kind in WORK]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory = link_checkout(Path(name))
        write(directory / "filter_plugins/clock.py", CLOCK)
        for title, variables in TOPOLOGIES.items():
            read, plan = measure(directory, options.hosts, options.rounds, variables)
            print(f"{title:25} read {read:5.2f} s   plan {plan:5.2f} s   ratio {plan / read:.2f}", flush=True)


if __name__ == "__main__":
    main()
