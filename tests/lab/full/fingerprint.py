"""A summary of what a test can change, which tells whether the next test needs the snapshot restored."""

import hashlib
import json
import os
from pathlib import Path

from ..base import Lab
from .layout import Layout
from .machines import Machines

# What changes by itself.
_RESTLESS_PATHS = {
    *("root/var/log", "root/var/lib/etcd", "root/var/lib/cni", "root/var/lib/kubelet/pods", "root/var/cache"),
    *("root/root/.ansible", "root/root/.kube/cache"),
    *("store", "usr/work", "var/lib/dpkg/work", "__pycache__", ".ansible"),
}
_RESTLESS_KINDS = ("events", "componentstatuses")
_RESTLESS_PROCESSES = ("sshd", "sshd-session", "ssh", "sleep")
_NETWORK = (
    "ip -4 -o address | cut -d' ' -f2-8; ip -br link; ip route; ip rule; nft list tables;"
    "iptables-save | grep -v -e '^#' -e KUBE- | sed 's/ .[0-9]*:[0-9]*.$//'"
)


def fingerprint(lab: Lab, layout: Layout, machines: Machines) -> dict[str, str]:
    """Raises LabError if a host or the API is down."""
    found = {}
    for host in layout.hosts:
        processes = machines.processes(host).items()
        found[f"{host} processes"] = str(sorted(p for p in processes if p[1] not in _RESTLESS_PROCESSES))
        found[f"{host} network"] = str(sorted(machines.run(host, "sh", "-c", _NETWORK + "; true").splitlines()))
        found.update(_files(layout.disk(host)))
    return {**found, **_objects(lab)}


def _files(disk: Path) -> dict[str, str]:
    found = {}
    for directory, subdirectories, names in os.walk(disk):
        here = Path(directory).relative_to(disk)
        subdirectories[:] = [name for name in subdirectories if not {name, str(here / name)} & _RESTLESS_PATHS]
        for name in names:
            status = os.lstat(f"{directory}/{name}")
            facts = (status.st_mode, status.st_uid, status.st_gid, status.st_size, status.st_mtime_ns)
            found[f"{disk.name}/{here}/{name}"] = str(facts)
    return found


def _objects(lab: Lab) -> dict[str, str]:
    kinds = lab.kubectl("api-resources", "--verbs=list", "-o", "name").split()
    wanted = ",".join(kind for kind in kinds if not kind.startswith(_RESTLESS_KINDS))
    found = {}
    for item in json.loads(lab.kubectl("get", wanted, "--all-namespaces", "-o", "json"))["items"]:
        metadata = item["metadata"]
        del metadata["resourceVersion"]
        item.pop("spec" if item["kind"] == "Lease" else "status", None)
        digest = hashlib.sha256(json.dumps(item, sort_keys=True).encode()).hexdigest()
        found[f"{item['kind']}/{metadata.get('namespace', '')}/{metadata['name']}"] = digest
    return found
