"""Each host's files: what it starts with, and copies of them."""

import json
import uuid
from pathlib import Path

from ..programs import NODE_TOOLS
from ..system import in_parallel, run, write
from . import units
from .layout import CNI_PLUGINS, LB_HOST, OTHER_LB_HOST, PROGRAMS, SHARED, SUDO_USER, Layout

_CONTAINERD = """\
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{plugins}"
conf_dir = "/etc/cni/net.d"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{SystemdCgroup = true}}
"""


def create_disks(layout: Layout) -> None:
    """Debian with sshd and a pod network, as an installer would find it."""
    keys = layout.directory / "ssh"
    keys.mkdir()
    for name in ("id", "host_key"):
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", keys / name)
    write(keys / "known_hosts", "* " + (keys / "host_key.pub").read_text())
    for host in ["lb", *layout.nodes]:
        _write_system(layout, host)
        _write_keys(layout.path(host), keys)
    for host in layout.hosts:
        _write_names(layout, host)
    for node in layout.nodes:
        _write_pod_network(layout, node)


def install_kubernetes(layout: Layout, node: str) -> None:
    """What Kubernetes' own packages put on a node, and containerd's settings."""
    root = layout.path(node)
    for tool in NODE_TOOLS:
        (layout.disk(node) / "usr/local/bin" / tool).symlink_to(f"{PROGRAMS}/{tool}")
    (root / "etc/kubernetes/manifests").mkdir(parents=True)
    write(root / "etc/default/kubelet", "KUBELET_EXTRA_ARGS=--housekeeping-interval=1m\n")
    write(root / "etc/containerd/config.toml", _CONTAINERD.format(pause=layout.pause_image, plugins=CNI_PLUGINS))
    units.add_kubelet(root)
    units.enable(root, "containerd")


def copy_disks(source: Path, target: Path) -> None:
    """Replace `target`. The hosts must be powered off."""

    def copy(host: str) -> None:
        (target / host).mkdir(parents=True)
        parts = [part for part in (source / host).iterdir() if part.name != "store"]
        run("cp", "-a", "--sparse=always", *parts, target / host)
        if (source / host / "store").exists():
            copy_store(source / host / "store", target / host / "store")

    # Both can be large. A boot would empty /tmp, and a test that reads the journal must not meet an earlier boot's.
    run("rm", "-rf", *source.glob("*/root/tmp/*"), *source.glob("*/root/var/log/journal/*"))
    run("rm", "-rf", target)
    in_parallel(copy, [disk.name for disk in source.iterdir()])


def copy_store(source: Path, target: Path) -> None:
    """Copy a stopped containerd's store. Only its databases change in place, so the rest is linked."""
    run("rm", "-rf", target)
    run("cp", "-al", source, target)
    for database in source.glob("*/*.db"):
        run("cp", "-a", "--remove-destination", database, target / database.relative_to(source))


def _write_names(layout: Layout, host: str) -> None:
    lines = ["127.0.0.1 localhost", "::1 localhost", f"{layout.address('lb')} {LB_HOST} {OTHER_LB_HOST}"]
    lines += [f"{layout.address(name)} {name}" for name in layout.hosts]
    write(layout.path(host, "/etc/hosts"), "\n".join(lines) + "\n")
    write(layout.path(host, "/etc/resolv.conf"), "nameserver 127.0.0.1\n")
    write(layout.path(host, "/etc/nsswitch.conf"), "passwd: files\ngroup: files\nshadow: files\nhosts: files\n")
    write(layout.path(host, "/etc/hostname"), f"{host}\n")


def _write_system(layout: Layout, host: str) -> None:
    disk, root = layout.disk(host), layout.path(host)
    for name in (*(f"{shared}/{part}" for shared in SHARED for part in ("upper", "work")), "root", "store"):
        (disk / name).mkdir(parents=True)
    left_out = [f"--exclude=./{name}/*" for name in (*SHARED, "dev", "run", "var/cache/debconf")]
    left_out += ["--exclude=./etc/haproxy", "--exclude=./etc/nginx"]  # a node has no proxy until it is given one
    archive = disk / "system.tar"
    run("tar", "--numeric-owner", "-cf", archive, "-C", layout.system, *left_out, ".")
    run("tar", "--numeric-owner", "-xf", archive, "-C", root)
    archive.unlink()
    run("cp", "-a", layout.system / "usr/local", disk / "usr")
    for name in (PROGRAMS.lstrip("/"), "var/lib/containerd"):
        (root / name).mkdir(parents=True, exist_ok=True)
    # Nothing of the machine's stays: mmdebstrap copies its resolver and name, and apt has no mirror to reach.
    for name in ("resolv.conf", "hostname", "apt/sources.list"):
        (root / "etc" / name).unlink(missing_ok=True)
    write(root / "etc/machine-id", f"{uuid.uuid4().hex}\n")
    run("useradd", "--prefix", root, "--uid=1000", "--user-group", "--shell=/bin/bash", "--password=*", SUDO_USER)
    write(root / "etc/sudoers.d/lab", f"{SUDO_USER} ALL=(ALL:ALL) NOPASSWD: ALL\n", 0o440)
    units.set_up_systemd(root)


def _write_keys(root: Path, keys: Path) -> None:
    write(root / "etc/ssh/host_key", (keys / "host_key").read_text(), 0o600)
    # The usual key exchange is post-quantum, and takes several times the CPU.
    write(root / "etc/ssh/sshd_config.d/lab.conf", "HostKey /etc/ssh/host_key\nKexAlgorithms curve25519-sha256\n")
    for home in ("root", f"home/{SUDO_USER}"):
        write(root / home / ".ssh/authorized_keys", (keys / "id.pub").read_text(), 0o600)
        (root / home).chmod(0o700)
    run("chown", "-R", "1000:1000", root / "home" / SUDO_USER)


def _write_pod_network(layout: Layout, node: str) -> None:
    etc = layout.path(node, "/etc")
    addresses = {"type": "host-local", "dataDir": "/run/cni-ipam", "subnet": layout.pod_subnet(node)}
    bridge = {"type": "bridge", "bridge": "cni0", "isDefaultGateway": True, "hairpinMode": True, "ipam": addresses}
    write(etc / "cni/net.d/10-lab.conflist", json.dumps({"cniVersion": "0.4.0", "name": "lab", "plugins": [bridge]}))
