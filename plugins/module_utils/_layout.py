"""Where this node keeps its files, and how it reaches its own API server."""

from __future__ import annotations

import contextlib
import glob
import os
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from ._errors import ApiwireError
from ._files import read_text
from ._login import login_home
from ._processes import Process, find_processes, named_processes, running_distribution
from ._scan import flags, values

if TYPE_CHECKING:
    from ._api import Api

# Distributions whose files we do not understand. Even a probe is unsafe: k3s adds a probed name to its certificate.
# The first pattern is the default data directory. The others stay where they are when that is moved.
OTHER_LAYOUTS = {
    "k3s": ("/var/lib/rancher/k3s/agent", "/etc/rancher/k3s/*.yaml*", "/etc/systemd/system/k3s*.service"),
    "RKE2": ("/var/lib/rancher/rke2/agent", "/etc/rancher/rke2/*.yaml*", "/etc/systemd/system/*/rke2-*.service"),
    "k0s": ("/var/lib/k0s", "/etc/k0s/*", "/run/k0s/*", "/etc/systemd/system/k0s*.service"),
    "Talos": ("/system/state/config.yaml",),
    "MicroK8s": ("/var/snap/microk8s/current",),
}
# Words in the arguments of their kubelets and API servers, which can outlive the supervisor.
_OTHER_ARGUMENTS = {
    "/agent/kubelet.kubeconfig": "RKE2",
    "/server/tls/serving-kube-apiserver.crt": "RKE2",
    "/run/k0s/": "k0s",
}


class InstallerFiles(NamedTuple):
    """A relative path is in the Kubernetes directory."""

    # By client.
    kubeconfigs: dict[str, str]
    kubeadm: tuple[str, ...] = ()
    proxies: tuple[str, ...] = ()


# A node is searched for the files of all of them. Of a client's kubeconfigs, the first that exists counts.
INSTALLER_FILES = {
    "kubeadm": InstallerFiles(
        kubeconfigs={
            "kubelet": "kubelet.conf",
            "admin": "admin.conf",
            "super-admin": "super-admin.conf",
            "controller-manager": "controller-manager.conf",
            "scheduler": "scheduler.conf",
            "bootstrap-kubelet": "bootstrap-kubelet.conf",
        },
        kubeadm=("kubeadm-config.yaml",),
    ),
    "kops": InstallerFiles(
        kubeconfigs={
            "kubelet": "/var/lib/kubelet/kubeconfig",
            "kube-proxy": "/var/lib/kube-proxy/kubeconfig",
            "controller-manager": "/var/lib/kube-controller-manager/kubeconfig",
            "scheduler": "/var/lib/kube-scheduler/kubeconfig",
            "admin": "/var/lib/kubectl/kubeconfig",
        },
    ),
    "kubespray": InstallerFiles(
        kubeconfigs={"discovery": "cluster-info-discovery-kubeconfig.yaml"},
        kubeadm=("kubeadm-client.conf", "kubeadm-controlplane.yaml"),
        proxies=("/etc/nginx/nginx.conf", "/etc/haproxy/haproxy.cfg"),
    ),
}
KUBEADM_FILES = tuple(name for files in INSTALLER_FILES.values() for name in files.kubeadm)
PROXY_FILES = tuple(path for files in INSTALLER_FILES.values() for path in files.proxies)
# The ~/.kube/config of root and of the login user. Either may be for another cluster.
HOME_CLIENTS = ("root", "user")
_OTHER_KUBECONFIGS = {
    "root": "/root/.kube/config",
    "calico": "/etc/cni/net.d/calico-kubeconfig",
    "kube-router": "/var/lib/kube-router/kubeconfig",
}


class Layout:
    def __init__(self, options: dict[str, Any]) -> None:
        self.options = options
        self.root: str = options.get("root") or "/"
        self.seconds: float = options.get("timeout", 5)
        self.state_dir: str = options.get("state_dir") or self.under_root("/var/lib/apiwire")

    def under_root(self, path: str) -> str:
        return os.path.join(self.root, path.lstrip("/"))

    @cached_property
    def _named(self) -> dict[int, str]:
        return named_processes()

    @cached_property
    def processes(self) -> list[Process]:
        return find_processes(self.root, self._named)

    def running(self, name: str) -> list[Process]:
        """Unlike `processes`, as they are at this moment."""
        return [process for process in find_processes(self.root, named_processes()) if process.name == name]

    def flag_of(self, process: str, flag: str) -> str | None:
        return next((running.flags.get(flag) for running in self.processes if running.name == process), None)

    @cached_property
    def directory(self) -> str:
        if self.options.get("kubernetes_dir"):
            return str(self.options["kubernetes_dir"])
        running = self.flag_of("kubelet", "kubeconfig") or ""
        if running.endswith("/kubelet.conf"):
            return os.path.dirname(running)
        return self.under_root("/etc/kubernetes")

    @cached_property
    def other_layout(self) -> str | None:
        """What runs counts before what lies on the disk, which an earlier installation may have left."""
        arguments = " ".join(word for process in self.processes for word in process.argv)
        by_arguments = (name for word, name in _OTHER_ARGUMENTS.items() if word in arguments)
        if name := running_distribution(self.root, self._named) or next(by_arguments, None):
            return name
        if os.path.lexists(os.path.join(self.directory, "kubelet.conf")):
            return None
        for name, patterns in OTHER_LAYOUTS.items():
            if any(glob.glob(glob.escape(self.root.rstrip("/")) + pattern) for pattern in patterns):
                return name
        return None

    @cached_property
    def manifests(self) -> list[str]:
        # Every name without a leading dot, since the kubelet runs a forgotten backup too.
        return sorted(filter(os.path.isfile, glob.glob(os.path.join(glob.escape(self.directory), "manifests", "*"))))

    @cached_property
    def kubeconfigs(self) -> dict[str, str]:
        """The kubeconfig of each client that has one here."""
        candidates: dict[str, list[str]] = {}
        for table in (*(files.kubeconfigs for files in INSTALLER_FILES.values()), _OTHER_KUBECONFIGS):
            for client, path in table.items():
                full = self.under_root(path) if os.path.isabs(path) else os.path.join(self.directory, path)
                candidates.setdefault(client, []).append(full)
        if home := login_home():
            candidates["user"] = [self.under_root(os.path.join(home, ".kube/config"))]
        # Not kube-proxy, whose flag may name a path in its pod.
        for client in ("kubelet", "controller-manager", "scheduler"):
            running = self.flag_of(client, "kubeconfig")
            if running:
                candidates[client].insert(0, running)
        present = {client: next(filter(_may_exist, paths), None) for client, paths in candidates.items()}
        return {client: path for client, path in present.items() if path}

    @cached_property
    def api_server_flags(self) -> list[dict[str, str]]:
        """As running, then as written. Empty on a worker."""
        flag_sets = [process.flags for process in self.processes if process.name == "apiserver"]
        for path in self.manifests:
            with contextlib.suppress(OSError, ApiwireError):
                written = flags(read_text(path))
                if "etcd-servers" in written:
                    flag_sets.append(written)
        return flag_sets

    @cached_property
    def own_server(self) -> str | None:
        if not self.api_server_flags:
            return None
        host = self.api_server_flags[0].get("bind-address", "")
        host = "127.0.0.1" if host in ("", "0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        return f"https://{host}:{self.api_server_flags[0].get('secure-port', '6443')}"

    def open_api(self) -> Api:
        """This node's own API server comes first, because it answers when the shared endpoint is dead."""
        from ._api import ApiError, node_api

        credentials = [self.kubeconfigs[name] for name in ("admin", "super-admin") if name in self.kubeconfigs]
        if not credentials:
            raise ApiError(f"there is no admin.conf in {self.directory}")
        servers = [self.own_server] if self.own_server else []
        with contextlib.suppress(OSError, ApiwireError):
            servers += values(read_text(credentials[0]), "server")[:1]
        failures = []
        for server in dict.fromkeys(servers):
            for credential in credentials:
                try:
                    api = node_api(server, credential, self.seconds)
                    api.request("GET", "/api/v1/namespaces/kube-system")
                    return api
                except ApiError as error:
                    failures.append(str(error))
                    if str(error).startswith(server):
                        break  # The fault is the server's, so another credential would only wait again.
        raise ApiError("; ".join(dict.fromkeys(failures)) or f"{credentials[0]} names no server")


def _may_exist(path: str) -> bool:
    """A file that we are not allowed to look for is reported as unreadable, not taken as absent."""
    try:
        os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:
        pass
    return True
