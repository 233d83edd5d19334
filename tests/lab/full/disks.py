"""Each host's files: what it starts with, and copies of them."""

import json
import shutil
import uuid
from pathlib import Path

from ..programs import NODE_TOOLS
from ..system import in_parallel, run, write
from .layout import CNI_PLUGINS, GO_SETTINGS, GUEST, LB_HOST, OTHER_LB_HOST, SUDO_USER, SYSTEM_PATH, Layout

_DIRECTORIES = (
    *("dev", "etc/ssl/certs", "opt/kubernetes/bin", "proc", "root", "run", "sys", "tmp", "usr"),
    *("var/lib/containerd", "var/lib/nginx", "var/log/nginx", "var/tmp"),
)
_FROM_THE_MACHINE = ("ld.so.cache", "os-release", "protocols", "services", "ssl/openssl.cnf")
_ETC = {
    "passwd": (
        "root:*:0:0::/root:/bin/bash\nsshd:*:100:65534::/run/sshd:/bin/false\nnobody:*:65534:65534::/:/bin/false\n"
        f"{SUDO_USER}:*:1000:1000::/home/{SUDO_USER}:/bin/bash\n"
    ),
    "group": f"root:x:0:\n{SUDO_USER}:x:1000:\nnogroup:x:65534:\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
    "pam.d/other": "".join(f"{kind} required pam_permit.so\n" for kind in ("auth", "account", "session")),
    "sudoers": f'Defaults secure_path="{SYSTEM_PATH}"\nroot,{SUDO_USER} ALL=(ALL:ALL) NOPASSWD: ALL\n',
    "ssh/sshd_config": (
        "HostKey /etc/ssh/host_key\nPermitRootLogin prohibit-password\nPasswordAuthentication no\nUsePAM no\n"
        "Subsystem sftp internal-sftp\n"
    ),
    "lab/services/sshd": "exec /usr/sbin/sshd -D -e\n",
}
# kubeadm's systemd drop-in, less the crash loop on a node that has not joined.
_KUBELET = """\
until [ -e /var/lib/kubelet/config.yaml ]; do sleep 1; done
. /var/lib/kubelet/kubeadm-flags.env
[ -e /etc/default/kubelet ] && . /etc/default/kubelet
exec kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \\
    --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml \\
    $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
"""
_CONTAINERD = """\
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{plugins}"
conf_dir = "/etc/cni/net.d"
"""


def create_disks(layout: Layout) -> None:
    keys = layout.directory / "ssh"
    keys.mkdir()
    for name in ("id", "host_key"):
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", keys / name)
    write(keys / "known_hosts", "* " + (keys / "host_key.pub").read_text())
    for host in layout.hosts:
        _write_names(layout, host)
    for host in ["lb", *layout.nodes]:
        _write_system(layout, host)
        _write_keys(layout.path(host), keys)
    for node in layout.nodes:
        _write_runtime(layout, node)


def copy_disks(source: Path, target: Path) -> None:
    """Replace `target`. The hosts must be powered off."""

    def copy(host: str) -> None:
        (target / host).mkdir(parents=True)
        parts = [part for part in (source / host).iterdir() if part.name != "store"]
        run("cp", "-a", "--sparse=always", *parts, target / host)
        if (source / host / "store").exists():
            copy_store(source / host / "store", target / host / "store")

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
    write(layout.path(host, "/etc/hostname"), f"{host}\n")


def _write_system(layout: Layout, host: str) -> None:
    disk, root = layout.disk(host), layout.path(host)
    for directory in (*(root / name for name in _DIRECTORIES), disk / "usr/upper", disk / "usr/work", disk / "store"):
        directory.mkdir(parents=True)
    for name in ("tmp", "var/tmp"):
        (root / name).chmod(0o1777)
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    (root / "var/run").symlink_to("../run")
    for name in _FROM_THE_MACHINE:
        if Path("/etc", name).exists():
            shutil.copy(Path("/etc", name), root / "etc" / name)
    shutil.copytree("/etc/alternatives", root / "etc/alternatives", symlinks=True)
    for name, text in {**_ETC, "machine-id": f"{uuid.uuid4().hex}\n"}.items():
        write(root / "etc" / name, text)
    write(disk / "usr/local/bin/systemctl", (GUEST / "systemctl").read_text(), 0o755)


def _write_keys(root: Path, keys: Path) -> None:
    write(root / "etc/ssh/host_key", (keys / "host_key").read_text(), 0o600)
    for home in ("root", f"home/{SUDO_USER}"):
        write(root / home / ".ssh/authorized_keys", (keys / "id.pub").read_text(), 0o600)
        (root / home).chmod(0o700)
    run("chown", "-R", "1000:1000", root / "home" / SUDO_USER)


def _write_runtime(layout: Layout, node: str) -> None:
    etc = layout.path(node, "/etc")
    for tool in NODE_TOOLS:
        (layout.disk(node) / "usr/local/bin" / tool).symlink_to(f"/opt/kubernetes/bin/{tool}")
    (etc / "kubernetes/manifests").mkdir(parents=True)
    for service, script in (("kubelet", _KUBELET), ("containerd", "exec containerd\n")):
        write(etc / "lab/services" / service, f"export {' '.join(GO_SETTINGS)}\n{script}")
    write(etc / "default/kubelet", "KUBELET_EXTRA_ARGS=--housekeeping-interval=1m\n")
    write(etc / "containerd/config.toml", _CONTAINERD.format(pause=layout.pause_image, plugins=CNI_PLUGINS))
    addresses = {"type": "host-local", "dataDir": "/run/cni-ipam", "subnet": layout.pod_subnet(node)}
    bridge = {"type": "bridge", "bridge": "cni0", "isDefaultGateway": True, "hairpinMode": True, "ipam": addresses}
    write(etc / "cni/net.d/10-lab.conflist", json.dumps({"cniVersion": "0.4.0", "name": "lab", "plugins": [bridge]}))
