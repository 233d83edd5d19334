"""Finds the Kubernetes and etcd programs, fetching them from conda-forge on first use."""

import os
from pathlib import Path

from .cache import from_conda_forge
from .system import LabError, run

DEFAULT_VERSION = "1.34"
_TESTED = {"1.34": "1.34.3", "1.29": "1.29.4"}
COMPONENTS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy")
NODE_TOOLS = ("kubeadm", "kubelet", "kubectl")


def find_programs(version: str | None = None) -> Path:
    """Return a directory that holds kubeadm, kubectl, the components and etcd."""
    own = os.environ.get("APIWIRE_LAB_BIN")
    if not own:
        wanted = (version or os.environ.get("APIWIRE_LAB_KUBERNETES") or DEFAULT_VERSION).lstrip("v")
        return _fetch(_TESTED.get(wanted, wanted))
    directory = Path(own).resolve()
    missing = [name for name in (*COMPONENTS, *NODE_TOOLS, "etcd") if not (directory / name).is_file()]
    if missing:
        raise LabError(f"APIWIRE_LAB_BIN={own} lacks {', '.join(missing)}")
    if version and not f"{(found := kubernetes_version(directory))}.".startswith(f"v{version.lstrip('v')}."):
        raise LabError(f"APIWIRE_LAB_BIN={own} holds Kubernetes {found}, not {version}")
    return directory


def kubernetes_version(programs: Path) -> str:
    return run(programs / "kubeadm", "version", "-o", "short").strip()


def etcd_image_tag(programs: Path) -> str:
    """kubeadm chooses etcd's flags by this tag."""
    return run(programs / "etcd", "--version").split()[2] + "-0"


def _fetch(version: str) -> Path:
    specs = [f"kubernetes-server=={version}", f"kubernetes-client=={version}", "etcd==3.4.16"]
    return from_conda_forge(f"kubernetes-{version}", specs, "set APIWIRE_LAB_BIN") / "bin"
