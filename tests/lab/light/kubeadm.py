"""Has the real kubeadm write each node's files and the cluster's objects."""

import base64
import json
import re
import shutil
from pathlib import Path
from typing import Any

import yaml

from ..base import Lab
from ..programs import etcd_image_tag, kubernetes_version
from ..system import in_parallel, run, write

# kubeadm refuses to advertise a loopback address. It is given this one (RFC 5737), which nothing dials:
# the node's own address replaces it in every file, and it stays only as a spare name in certificates.
_STAND_IN = "192.0.2.1"
_SHARED_PKI = ["ca", "front-proxy-ca", "etcd/ca"]


class Kubeadm:
    def __init__(self, lab: Lab, ports: dict[str, int], ecdsa: bool) -> None:
        self._lab, self._ports, self._ecdsa = lab, ports, ecdsa
        self._version = kubernetes_version(lab.programs)

    def write_first_node(self) -> None:
        self._write_control_plane("cp1")

    def write_other_nodes(self) -> None:
        lab = self._lab
        in_parallel(
            lambda n: self._write_worker(n) if n in lab.workers else self._write_control_plane(n), lab.nodes[1:]
        )

    def create_objects(self) -> None:
        lab = self._lab
        # kubeadm makes this binding itself only when its files are in the real /etc/kubernetes.
        admins = "kubeadm:cluster-admins"
        lab.kubectl("create", "clusterrolebinding", admins, "--clusterrole=cluster-admin", f"--group={admins}")
        config = self._config("cp1", "cluster", {})
        admin = f"--kubeconfig={lab.path('cp1', '/etc/kubernetes/super-admin.conf')}"
        phases = ["upload-config kubeadm", "bootstrap-token", "addon kube-proxy"]
        in_parallel(lambda phase: self._run("init", "phase", *phase.split(), config, admin), phases)
        nodes = {"apiVersion": "v1", "kind": "List", "items": [self._node_object(node) for node in lab.nodes]}
        lab.kubectl("create", "--validate=false", "-f", "-", input=json.dumps(nodes))

    def _node_object(self, node: str) -> dict[str, Any]:
        """A name and an address, but no conditions: no kubelet is there to report any."""
        labels = {"kubernetes.io/hostname": node, "kubernetes.io/os": "linux"}
        if node in self._lab.control_plane:
            labels["node-role.kubernetes.io/control-plane"] = ""
        addresses = [{"type": "InternalIP", "address": self._lab.address(node)}, {"type": "Hostname", "address": node}]
        metadata = {"name": node, "labels": labels}
        return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": {"addresses": addresses}}

    def _run(self, *args: object, **env: str) -> str:
        return run(self._lab.programs / "kubeadm", *args, env={**self._lab.environment(), **env})

    def _config(self, node: str, name: str, settings: dict[str, Any]) -> str:
        lab = self._lab
        api = "kubeadm.k8s.io/v1beta3"  # the one version that 1.29 to 1.34 all read
        init = {
            "apiVersion": api,
            "kind": "InitConfiguration",
            "localAPIEndpoint": {"advertiseAddress": _STAND_IN, "bindPort": lab.bind_port},
            # With no socket named, kubeadm would go looking for the machine's own container runtime.
            "nodeRegistration": {"name": node, "criSocket": f"unix://{lab.directory}/no-runtime.sock"},
        }
        cluster = {
            "apiVersion": api,
            "kind": "ClusterConfiguration",
            "kubernetesVersion": self._version,
            "controlPlaneEndpoint": lab.endpoint,
            **({"featureGates": {"PublicKeysECDSA": True}} if self._ecdsa else {}),
            **settings,
        }
        path = lab.directory / "kubeadm" / f"{name}.yaml"
        write(path, yaml.safe_dump_all([init, cluster]))
        return f"--config={path}"

    def _node_settings(self, node: str) -> dict[str, Any]:
        lab, ports, address = self._lab, self._ports, self._lab.address(node)
        client, peer = (f"https://{lab.address('cp1')}:{ports[name]}" for name in ("etcd", "etcd-peer"))
        etcd = {
            "listen-client-urls": client,
            "advertise-client-urls": client,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"cp1={peer}",
            "listen-metrics-urls": f"http://{address}:{ports['etcd-metrics']}",
            "unsafe-no-fsync": "true",
        }
        # The reconciler would refuse to publish a loopback address as the `kubernetes` Service's endpoint.
        api_server = {"bind-address": address, "etcd-servers": client, "endpoint-reconciler-type": "none"}
        manager = {
            "bind-address": address,
            "secure-port": str(ports["controller-manager"]),
            "controllers": "bootstrapsigner,tokencleaner",
        }
        local = {"imageTag": etcd_image_tag(lab.programs), "serverCertSANs": [address], "peerCertSANs": [address]}
        return {
            "certificatesDir": str(lab.path(node, "/etc/kubernetes/pki")),
            "apiServer": {"certSANs": [address], "extraArgs": api_server},
            "controllerManager": {"extraArgs": manager},
            "etcd": {"local": {"dataDir": str(lab.directory / "etcd"), "extraArgs": etcd, **local}},
        }

    def _write_control_plane(self, node: str) -> None:
        lab, etc = self._lab, self._lab.path(node, "/etc/kubernetes")
        if node != "cp1":
            self._share(node, "sa.key", "sa.pub", *(f"{ca}.{part}" for ca in _SHARED_PKI for part in ("crt", "key")))
        config = self._config(node, node, self._node_settings(node))
        self._run("init", "phase", "certs", "all", config)
        self._run("init", "phase", "kubeconfig", "all", config, f"--kubeconfig-dir={etc}")
        if node != "cp1":
            (etc / "super-admin.conf").unlink()  # `kubeadm join` writes none
        for kubeconfig in etc.glob("*.conf"):
            kubeconfig.write_text(self._localized(node, kubeconfig.read_text()))
        write(lab.path(node, "/root/.kube/config"), (etc / "admin.conf").read_text(), 0o600)

        phases = ["control-plane all"] + ["etcd local", "kubelet-start"] * (node == "cp1")
        for phase in phases:
            for manifest in self._dry_run(node, phase, config):
                if manifest.stem == "etcd" or manifest.stem.startswith("kube-"):
                    write(etc / "manifests" / manifest.name, self._localized(node, manifest.read_text()), 0o600)
        self._write_kubelet(node, (etc / "kubelet.conf").read_text())

    def _dry_run(self, node: str, phase: str, config: str) -> list[Path]:
        """A dry run is the only way to have these files written outside the real /etc and /var."""
        output = self._lab.directory / "kubeadm" / node / phase.split()[0]
        output.mkdir(parents=True)
        self._run("init", "phase", *phase.split(), config, "--dry-run", KUBEADM_INIT_DRYRUN_DIR=str(output))
        return list(output.rglob("*.yaml"))

    def _write_worker(self, node: str) -> None:
        self._share(node, "ca.crt")
        self._lab.path(node, "/etc/kubernetes/manifests").mkdir()
        config = self._config(node, node, {"certificatesDir": str(self._lab.path("cp1", "/etc/kubernetes/pki"))})
        identity = [f"--client-name=system:node:{node}", "--org=system:nodes"]
        self._write_kubelet(node, self._run("kubeconfig", "user", config, *identity))

    def _write_kubelet(self, node: str, kubeconfig: str) -> None:
        """Lay out the credentials as a kubelet that rotates them does: in one file, behind a symlink."""
        home, document = self._lab.path(node, "/var/lib/kubelet"), yaml.safe_load(kubeconfig)
        user = document["users"][0]["user"]
        pem = "".join(base64.b64decode(user.pop(f"client-{part}-data")).decode() for part in ("certificate", "key"))
        first, current = (home / f"pki/kubelet-client-{name}.pem" for name in ("first", "current"))
        write(first, pem, 0o600)
        current.symlink_to(first)
        user.update({"client-certificate": str(current), "client-key": str(current)})
        write(self._lab.path(node, "/etc/kubernetes/kubelet.conf"), yaml.safe_dump(document), 0o600)
        settings = next((self._lab.directory / "kubeadm/cp1/kubelet-start").rglob("config.yaml")).read_text()
        own = settings.replace(str(self._lab.path("cp1")), str(self._lab.path(node)))
        write(home / "config.yaml", self._localized(node, own))

    def _share(self, node: str, *names: str) -> None:
        for name in names:
            target = self._lab.path(node, f"/etc/kubernetes/pki/{name}")
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(self._lab.path("cp1", f"/etc/kubernetes/pki/{name}"), target)

    def _localized(self, node: str, text: str) -> str:
        text = re.sub(r"(?<=[= ])/etc/kubernetes", lambda _: str(self._lab.path(node, "/etc/kubernetes")), text)
        return text.replace(_STAND_IN, self._lab.address(node))
