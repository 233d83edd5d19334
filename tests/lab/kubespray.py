"""Gives a full lab the files that kubespray leaves, in its default topology: nginx on each worker's loopback."""

import json
import re
from typing import Any

import yaml

from .base import CLUSTER_INFO, KUBE_PROXY, KUBEADM_CONFIG, Lab
from .full import FullLab
from .system import in_parallel, wait_for, write

_ETC = "/etc/kubernetes"
_NGINX = """\
load_module /usr/lib/nginx/modules/ngx_stream_module.so;
error_log stderr notice;
worker_processes 1;
events {
  worker_connections 1024;
}
stream {
  upstream kube_apiserver {
    least_conn;
%s  }
  server {
    listen        127.0.0.1:%d;
    proxy_pass    kube_apiserver;
    proxy_timeout 10m;
    proxy_connect_timeout 1s;
  }
}
"""


def point(lab: Lab, node: str, path: str, address: str) -> None:
    file = lab.path(node, path)
    file.write_text(re.sub(r"server: \S+", f"server: https://{address}", file.read_text()))


def as_before_2_31(lab: Lab, address: str) -> None:
    """Those releases set the control plane's four kubeconfigs to one address, on every run."""
    for node in lab.control_plane:
        for name in ("admin", "kubelet", "controller-manager", "scheduler"):
            point(lab, node, f"{_ETC}/{name}.conf", address)
        point(lab, node, "/root/.kube/config", address)


def reshape(lab: FullLab) -> None:
    """As the current release leaves a cluster. The load balancer is closed, so nothing can lean on it."""
    first, port = lab.api_server("cp1"), lab.bind_port
    names = ["localhost", "127.0.0.1", "::1", *lab.control_plane, *map(lab.address, lab.control_plane)]
    cluster = yaml.safe_load(lab.configmap(*KUBEADM_CONFIG[:2])["data"][KUBEADM_CONFIG[2]])
    cluster.update(certificatesDir=f"{_ETC}/ssl", controlPlaneEndpoint=first, apiServer={"certSANs": names})
    patch = json.dumps({"data": {KUBEADM_CONFIG[2]: yaml.safe_dump(cluster)}})
    lab.kubectl("patch", "configmap", "-n", *KUBEADM_CONFIG[:2], "-p", patch)
    lab.replace_in_configmap(*CLUSTER_INFO, lab.endpoint, first)
    lab.replace_in_configmap(*KUBE_PROXY, lab.endpoint, f"127.0.0.1:{port}")

    for node in lab.nodes:
        lab.path(node, f"{_ETC}/pki").rename(lab.path(node, f"{_ETC}/ssl"))
        lab.path(node, f"{_ETC}/pki").symlink_to("ssl")
    for node in lab.nodes[1:]:
        token = {"apiServerEndpoint": first, "token": lab.layout.token, "unsafeSkipCAVerification": True}
        join = {
            "apiVersion": cluster["apiVersion"],
            "kind": "JoinConfiguration",
            "discovery": {"bootstrapToken": token},
        }
        name = "kubeadm-client.conf" if node in lab.workers else "kubeadm-controlplane.yaml"
        write(lab.path(node, f"{_ETC}/{name}"), yaml.safe_dump(join), 0o640)
    upstreams = "".join(f"    server {lab.api_server(node)};\n" for node in lab.control_plane)
    for node in lab.workers:
        write(lab.path(node, "/etc/nginx/nginx.conf"), _NGINX % (upstreams, port))
        lab.start_service(node, "nginx", "nginx -g 'daemon off;' -c /etc/nginx/nginx.conf")
        point(lab, node, f"{_ETC}/kubelet.conf", f"localhost:{port}")

    in_parallel(lambda node: _reshape_control_plane(lab, node, cluster), lab.control_plane)
    # Before 1.33 the control plane's kubelets dial the endpoint too.
    moved = [node for node in lab.nodes if lab.endpoint in lab.path(node, f"{_ETC}/kubelet.conf").read_text()]
    for node in moved:
        point(lab, node, f"{_ETC}/kubelet.conf", first)
    lab.reload_clients([*lab.workers, *moved])
    lab.close_port(lab.lb_port)
    lab.wait_until_healthy()


def _reshape_control_plane(lab: FullLab, node: str, cluster: dict[str, Any]) -> None:
    init = {
        "apiVersion": cluster["apiVersion"],
        "kind": "InitConfiguration",
        "localAPIEndpoint": {"advertiseAddress": lab.address(node), "bindPort": lab.bind_port},
        "nodeRegistration": {"name": node, "criSocket": "unix:///run/containerd/containerd.sock"},
    }
    # With no load balancer, kubespray renders each node's own address into its file, and uses only the first node's.
    own = {**cluster, "controlPlaneEndpoint": lab.api_server(node)}
    write(lab.path(node, f"{_ETC}/kubeadm-config.yaml"), yaml.safe_dump_all([init, own]), 0o640)
    for part in ("crt", "key"):
        lab.path(node, f"{_ETC}/ssl/apiserver.{part}").unlink()
    lab.run(node, "kubeadm", "init", "phase", "certs", "apiserver", f"--config={_ETC}/kubeadm-config.yaml")
    for path in (f"{_ETC}/admin.conf", f"{_ETC}/super-admin.conf", "/root/.kube/config"):
        if lab.path(node, path).exists():
            point(lab, node, path, lab.api_server("cp1"))

    old, manifest = lab.pids(node, "kube-apiserver"), lab.path(node, f"{_ETC}/manifests/kube-apiserver.yaml")
    pod = yaml.safe_load(manifest.read_text().replace(f"{_ETC}/pki", f"{_ETC}/ssl"))
    pod["spec"]["terminationGracePeriodSeconds"] = 1
    write(manifest.with_name(".new"), yaml.safe_dump(pod), 0o600)
    manifest.with_name(".new").rename(manifest)
    wait_for(f"a new API server on {node}", lambda: set(lab.pids(node, "kube-apiserver")) - set(old), 300)
    ready = ["curl", "-fsSk", "-m", "3", f"https://127.0.0.1:{lab.bind_port}/readyz"]
    wait_for(f"the API server on {node}", lambda: lab.run(node, *ready), 300, 1)
