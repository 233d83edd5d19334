"""systemd's settings and units on a host. Each function takes the host's root directory."""

import shutil
from pathlib import Path

from ..system import write
from .layout import GO_SETTINGS

UNITS = "etc/systemd/system"
# They would reach for the machine's kernel, devices or disk, or change a host while a test watches it.
_MASKED = (
    *(f"systemd-{name}.service" for name in ("binfmt", "logind", "modules-load", "random-seed", "remount-fs")),
    *("dev-hugepages.mount", "sys-fs-fuse-connections.mount", "proc-sys-fs-binfmt_misc.automount"),
    *(f"sys-kernel-{name}.mount" for name in ("config", "debug", "tracing")),
    *("apparmor.service", "packagekit.service", "systemd-journald-audit.socket", "getty.target", "timers.target"),
)
_SERVICE = """\
[Unit]
StartLimitIntervalSec=0
[Service]
ExecStart=/bin/sh /etc/lab/services/{name}
Restart=always
RestartSec=1
"""
# These two have the settings of Kubernetes' own packages. The order spares a kubelet one failed start at each boot.
_KUBELET = """\
[Unit]
Description=kubelet
After=containerd.service
StartLimitIntervalSec=0
[Service]
ExecStart=/usr/local/bin/kubelet
Restart=always
RestartSec=10
[Install]
WantedBy=multi-user.target
"""
_KUBEADM_DROP_IN = """\
[Service]
Environment="KUBELET_KUBECONFIG_ARGS=--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \
--kubeconfig=/etc/kubernetes/kubelet.conf"
Environment="KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart=/usr/local/bin/kubelet $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
"""


def set_up_systemd(root: Path) -> None:
    """Of all that Debian's packages enable, only sshd starts."""
    shutil.rmtree(root / UNITS)
    (root / UNITS).mkdir()
    for unit in _MASKED:
        (root / UNITS / unit).symlink_to("/dev/null")
    write(root / "etc/systemd/system.conf.d/lab.conf", f"[Manager]\nDefaultEnvironment={' '.join(GO_SETTINGS)}\n")
    write(root / "etc/systemd/journald.conf.d/lab.conf", "[Journal]\nReadKMsg=no\nAudit=\nSystemMaxUse=128M\n")
    enable(root, "ssh")


def enable(root: Path, name: str) -> None:
    """Start a service at every boot."""
    own, link = f"{UNITS}/{name}.service", _link(root, name)
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(f"/{own}" if (root / own).exists() else f"/lib/systemd/system/{name}.service")


def add_kubelet(root: Path) -> None:
    write(root / UNITS / "kubelet.service", _KUBELET)
    write(root / UNITS / "kubelet.service.d/10-kubeadm.conf", _KUBEADM_DROP_IN)


def add_service(root: Path, name: str, command: str) -> None:
    """The command is in a script, so that it follows the shell's rules and not systemd's."""
    write(root / "etc/lab/services" / name, f"exec {command}\n")
    write(root / UNITS / f"{name}.service", _SERVICE.format(name=name))
    enable(root, name)


def remove_service(root: Path, name: str) -> None:
    for path in (_link(root, name), root / UNITS / f"{name}.service", root / "etc/lab/services" / name):
        path.unlink()


def _link(root: Path, name: str) -> Path:
    return root / UNITS / f"multi-user.target.wants/{name}.service"
