"""A cluster in the shape of kubespray's default, built by kubeadm and this file alone."""

import shutil
from pathlib import Path
from typing import Any

import yaml

from ..base import KUBE_PROXY
from ..system import wait_for, write
from . import images, units
from .cluster import FullLab
from .kubeadm import CONFIG, ETCD_SETTINGS
from .layout import PROGRAMS

_ETC, _ETCD_PKI = "/etc/kubernetes", "/etc/ssl/etcd/ssl"
ETCD_UNIT = f"""\
[Service]
Type=notify
EnvironmentFile=/etc/etcd.env
ExecStart={PROGRAMS}/etcd
Restart=always
RestartSec=10
"""
_NGINX = """\
error_log stderr notice;
events {{}}
stream {{
  upstream kube_apiserver {{
    least_conn;
{upstreams}  }}
  server {{
    listen 127.0.0.1:{port};
    proxy_pass kube_apiserver;
    proxy_connect_timeout 1s;
  }}
}}
"""


class ShapedLab(FullLab):
    """etcd is a service on cp1, each worker has nginx as a static pod, and the load balancer serves nothing."""

    installer = "shaped"

    def inventory(self, user: str = "root") -> dict[str, Any]:
        """With the only variables of kubespray's sample that bear on the API server's address."""
        inventory = super().inventory(user)
        inventory["all"]["children"]["etcd"] = {"hosts": {"cp1": {}}}
        inventory["all"]["vars"].update(kube_apiserver_port=self.bind_port, loadbalancer_apiserver_port=self.bind_port)
        return inventory

    def _images(self) -> list[Path]:
        return [*super()._images(), images.nginx()]

    def _install(self) -> None:
        first = self.api_server("cp1")
        self._issue_etcd_certificates()
        self._start_etcd()
        for node in self.nodes:
            self.path(node, f"{_ETC}/ssl").mkdir()
            self.path(node, f"{_ETC}/pki").symlink_to("ssl")
        for node in self.control_plane:
            documents = self._kubeadm.init_documents(node, **self._cluster_settings(node))
            write(self.path(node, f"{_ETC}/kubeadm-config.yaml"), yaml.safe_dump_all(documents), 0o640)
        self._kubeadm.init(**self._cluster_settings("cp1"))
        self._join_all(first)
        for node in self.nodes[1:]:
            name = "kubeadm-client.conf" if node in self.workers else "kubeadm-controlplane.yaml"
            shutil.copy(self.path(node, CONFIG), self.path(node, f"{_ETC}/{name}"))
        for node in self.workers:
            self._start_proxy(node)
            self.replace_in_file(node, f"{_ETC}/kubelet.conf", first, f"localhost:{self.bind_port}")
        self._take_credentials()
        self.replace_in_configmap(*KUBE_PROXY, first, f"127.0.0.1:{self.bind_port}")
        self.reload_clients(self.workers)

    def _cluster_settings(self, node: str) -> dict[str, Any]:
        """kubespray renders each node's own address into its file, and uses only the first node's."""
        names = ["localhost", "127.0.0.1", "::1", *self.control_plane, *map(self.address, self.control_plane)]
        etcd = {
            "endpoints": [f"https://{self.address('cp1')}:2379"],
            "caFile": f"{_ETCD_PKI}/ca.pem",
            "certFile": f"{_ETCD_PKI}/node-{node}.pem",
            "keyFile": f"{_ETCD_PKI}/node-{node}-key.pem",
        }
        return {
            "controlPlaneEndpoint": self.api_server(node),
            "certificatesDir": f"{_ETC}/ssl",
            "apiServer": {"certSANs": names, "extraArgs": {"bind-address": "::"}},
            "etcd": {"external": etcd},
        }

    def _issue_etcd_certificates(self) -> None:
        """The CA's key stays on cp1. The other nodes get the first one's client certificate from kubeadm."""

        def issue(name: str, *options: str) -> None:
            files = ["-out", f"{_ETCD_PKI}/{name}.pem", "-keyout", f"{_ETCD_PKI}/{name}-key.pem"]
            self.run(
                "cp1", "openssl", "req", "-x509", "-noenc", "-days=3650", f"-subj=/CN=etcd-{name}", *files, *options
            )

        extensions = [
            "basicConstraints=CA:FALSE",
            "extendedKeyUsage=serverAuth,clientAuth",
            f"subjectAltName=DNS:localhost,DNS:cp1,IP:127.0.0.1,IP:{self.address('cp1')}",
        ]
        signed = [f"-CA={_ETCD_PKI}/ca.pem", f"-CAkey={_ETCD_PKI}/ca-key.pem", *(f"-addext={e}" for e in extensions)]
        self.path("cp1", _ETCD_PKI).mkdir(0o700, parents=True)
        issue("ca")
        for name in ("member-cp1", "admin-cp1", *(f"node-{node}" for node in self.control_plane)):
            issue(name, *signed)
        for node in self.control_plane[1:]:
            for name in ("ca.pem", f"node-{node}.pem", f"node-{node}-key.pem"):
                file = f"{_ETCD_PKI}/{name}"
                write(self.path(node, file), self.path("cp1", file).read_text(), 0o600)

    def _start_etcd(self) -> None:
        clients, peers = (f"https://{self.address('cp1')}:{port}" for port in (2379, 2380))
        settings = {
            **ETCD_SETTINGS,
            "name": "etcd1",
            "data-dir": "/var/lib/etcd",
            "advertise-client-urls": clients,
            "listen-client-urls": f"{clients},https://127.0.0.1:2379",
            "initial-advertise-peer-urls": peers,
            "listen-peer-urls": peers,
            "initial-cluster": f"etcd1={peers}",
        }
        for side in ("", "peer-"):
            settings[f"{side}trusted-ca-file"] = f"{_ETCD_PKI}/ca.pem"
            settings[f"{side}cert-file"] = f"{_ETCD_PKI}/member-cp1.pem"
            settings[f"{side}key-file"] = f"{_ETCD_PKI}/member-cp1-key.pem"
            settings[f"{side}client-cert-auth"] = "true"
        lines = (f"ETCD_{name.upper().replace('-', '_')}={value}\n" for name, value in settings.items())
        write(self.path("cp1", "/etc/etcd.env"), "".join(lines), 0o640)
        write(self.path("cp1", f"{units.UNITS}/etcd.service"), ETCD_UNIT)
        units.enable(self.path("cp1"), "etcd")
        self.run("cp1", "systemctl", "start", "etcd")

    def _start_proxy(self, node: str) -> None:
        upstreams = "".join(f"    server {self.api_server(server)};\n" for server in self.control_plane)
        write(self.path(node, "/etc/nginx/nginx.conf"), _NGINX.format(upstreams=upstreams, port=self.bind_port))
        mount = {"name": "etc-nginx", "mountPath": "/etc/nginx", "readOnly": True}
        spec = {
            "hostNetwork": True,
            "priorityClassName": "system-node-critical",
            "containers": [{"name": "nginx-proxy", "image": images.NGINX_IMAGE, "volumeMounts": [mount]}],
            "volumes": [{"name": "etc-nginx", "hostPath": {"path": "/etc/nginx"}}],
        }
        metadata = {"name": "nginx-proxy", "namespace": "kube-system", "labels": {"k8s-app": "kube-nginx"}}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        write(self.path(node, f"{_ETC}/manifests/nginx-proxy.yml"), yaml.safe_dump(pod), 0o640)
        ready = ["curl", "-fsSk", "-m", 3, f"https://127.0.0.1:{self.bind_port}/readyz"]
        wait_for(f"the proxy on {node}", lambda: self.run(node, *ready), 300, 1)
