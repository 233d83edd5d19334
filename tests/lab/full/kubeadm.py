"""Runs the real kubeadm on the nodes: init, join and upgrade."""

import json
from typing import Any

import yaml

from ..system import write
from . import units
from .layout import BIND_PORT, GUEST, LB_HOST, LB_PORT, POD_CIDR, SERVICE_CIDR, SYSTEM_PATH, Layout
from .machines import Machines

_API = "kubeadm.k8s.io/v1beta3"  # the one version that 1.29 to 1.34 all read
CONFIG, _PATCHES = "/etc/lab/kubeadm.yaml", "/etc/lab/patches"
# About twice the defaults, so that a busy machine does not cost a leader its lease.
_ELECTION = {"leader-elect-lease-duration": "30s", "leader-elect-renew-deadline": "25s"}
ETCD_SETTINGS = {"heartbeat-interval": "250", "election-timeout": "2500", "unsafe-no-fsync": "true"}


class Kubeadm:
    def __init__(self, layout: Layout, machines: Machines) -> None:
        self._layout, self._machines = layout, machines

    def init(self, **cluster: Any) -> None:
        self._configure("cp1", *self.init_documents("cp1", **cluster))
        self._machines.run("cp1", "kubeadm", "init", "--upload-certs", f"--config={CONFIG}")
        self._copy_admin_kubeconfig("cp1")

    def init_documents(self, node: str, **cluster: Any) -> list[dict[str, Any]]:
        """`cluster` replaces fields of the ClusterConfiguration."""
        own = {
            **self._node_settings(node, "InitConfiguration"),
            **self._control_plane_settings(node),
            "skipPhases": [*self._skipped(), "addon/coredns"],
            "bootstrapTokens": [{"token": self._layout.token, "ttl": "0s"}],
        }
        usual, *components = self._cluster_settings()
        return [own, {**usual, **cluster}, *components]

    def join(self, node: str, endpoint: str, seconds: int = 300) -> str:
        token = {"apiServerEndpoint": endpoint, "token": self._layout.token, "unsafeSkipCAVerification": True}
        settings = self._node_settings(node, "JoinConfiguration")
        settings["discovery"] = {"bootstrapToken": token, "timeout": f"{seconds}s"}
        if node in self._layout.control_plane:
            settings["controlPlane"] = self._control_plane_settings(node)
        self._configure(node, settings)
        output = self._machines.run(node, "timeout", seconds, "kubeadm", "join", f"--config={CONFIG}")
        if node in self._layout.control_plane:
            self._copy_admin_kubeconfig(node)
        return output

    def upgrade(self, node: str) -> str:
        """`upgrade apply` on cp1 and `upgrade node` elsewhere, to the version that already runs."""
        verb = ["apply", self._layout.version, "--yes"] if node == "cp1" else ["node"]
        ignored = "--ignore-preflight-errors=CoreDNSUnsupportedPlugins,CoreDNSMigration,ImagePull"
        write(self._layout.path(node, "/etc/lab/bin/crictl"), (GUEST / "crictl").read_text(), 0o755)
        kubeadm = ["env", f"PATH={SYSTEM_PATH}:/etc/lab/bin", "kubeadm"]
        # Restarting etcd would take most of the time, and it holds no copy of the endpoint.
        return self._machines.run(node, *kubeadm, "upgrade", *verb, "--etcd-upgrade=false", ignored)

    def _configure(self, node: str, *documents: dict[str, Any]) -> None:
        write(self._layout.path(node, CONFIG), yaml.safe_dump_all(documents), 0o600)
        # Not before, or the kubelet of a spare would crash every ten seconds.
        units.enable(self._layout.path(node), "kubelet")
        # etcd 3.4 has neither /livez nor /readyz. Its /health fails without a quorum, which a restart would not mend.
        loopback = "::1" if self._layout.is_dual_stack else "127.0.0.1"
        probe = {"httpGet": {"host": loopback, "port": 2381, "path": "/health"}, "failureThreshold": 1000}
        etcd = {"name": "etcd", "livenessProbe": probe, "startupProbe": probe}
        etcd["readinessProbe"] = {**probe, "failureThreshold": 3, "periodSeconds": 5}
        patch = json.dumps({"spec": {"containers": [etcd]}})
        write(self._layout.path(node, f"{_PATCHES}/etcd+strategic.json"), patch)

    def _copy_admin_kubeconfig(self, node: str) -> None:
        """As kubeadm tells its user to."""
        admin = self._layout.path(node, "/etc/kubernetes/admin.conf").read_text()
        write(self._layout.path(node, "/root/.kube/config"), admin, 0o600)

    def _skipped(self) -> list[str]:
        return ["preflight"] if self._layout.minor < 31 else []  # until then it cannot run without crictl

    def _node_settings(self, node: str, kind: str) -> dict[str, Any]:
        return {
            "apiVersion": _API,
            "kind": kind,
            "skipPhases": self._skipped(),
            "patches": {"directory": _PATCHES},
            "nodeRegistration": {
                "criSocket": "unix:///run/containerd/containerd.sock",
                "imagePullPolicy": "Never",
                "ignorePreflightErrors": ["FileExisting-crictl", "ExternalEtcdVersion"],
                "kubeletExtraArgs": {"node-ip": ",".join(self._layout.addresses(node))},
            },
        }

    def _control_plane_settings(self, node: str) -> dict[str, Any]:
        return {
            "localAPIEndpoint": {"advertiseAddress": self._layout.addresses(node)[0], "bindPort": BIND_PORT},
            "certificateKey": self._layout.certificate_key,
        }

    def _cluster_settings(self) -> list[dict[str, Any]]:
        cluster = {
            "apiVersion": _API,
            "kind": "ClusterConfiguration",
            "kubernetesVersion": self._layout.version,
            "controlPlaneEndpoint": f"{LB_HOST}:{LB_PORT}",
            "etcd": {"local": {"imageTag": self._layout.etcd_tag, "extraArgs": ETCD_SETTINGS}},
            "controllerManager": {"extraArgs": dict(_ELECTION)},
            "scheduler": {"extraArgs": dict(_ELECTION)},
            "networking": {"podSubnet": POD_CIDR, "serviceSubnet": SERVICE_CIDR},
        }
        # Neither kubelet nor kube-proxy may act on the state of the machine, which is not theirs.
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "failSwapOn": False,
            "oomScoreAdj": 0,
            "resolvConf": "/etc/resolv.conf",
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
        }
        proxy = {
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
            "kind": "KubeProxyConfiguration",
            "oomScoreAdj": 0,
            "conntrack": {"maxPerCore": 0},
        }
        if self._layout.is_dual_stack:
            proxy["mode"] = "nftables"
        return [cluster, kubelet, proxy]
