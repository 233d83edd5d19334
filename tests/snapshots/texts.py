"""The texts of a node's files, and what a program reads from them."""

import base64
import json
import re
from functools import cache

import yaml

ETC = "/etc/kubernetes"
PKI, MANIFESTS = f"{ETC}/pki", f"{ETC}/manifests"
KUBELET_CONF, ADMIN_CONF, ROOT_CONFIG = f"{ETC}/kubelet.conf", f"{ETC}/admin.conf", "/root/.kube/config"
KUBELET_PEM = "/var/lib/kubelet/pki/kubelet-client-current.pem"
NGINX, HAPROXY, HOSTS = "/etc/nginx/nginx.conf", "/etc/haproxy/haproxy.cfg", "/etc/hosts"
KUBEADM_FILE, JOIN_FILE = f"{ETC}/kubeadm-config.yaml", f"{ETC}/kubeadm-client.conf"
KUBECONFIGS = {
    **{
        client: f"{ETC}/{client}.conf"
        for client in ("kubelet", "admin", "super-admin", "controller-manager", "scheduler", "bootstrap-kubelet")
    },
    "kube-proxy": "/var/lib/kube-proxy/kubeconfig",
    "discovery": f"{ETC}/cluster-info-discovery-kubeconfig.yaml",
    "root": ROOT_CONFIG,
    "user": "/home/ubuntu/.kube/config",
    "calico": "/etc/cni/net.d/calico-kubeconfig",
    "kube-router": "/var/lib/kube-router/kubeconfig",
}
# The static pod of each process.
PODS = {
    "apiserver": "kube-apiserver",
    "controller-manager": "kube-controller-manager",
    "scheduler": "kube-scheduler",
    "etcd": "etcd",
}


def manifest_path(process):
    return f"{MANIFESTS}/{PODS[process]}.yaml"


def encode(text):
    return base64.b64encode(text.encode()).decode()


@cache
def _dump(documents):
    return yaml.safe_dump_all(json.loads(documents))


def dump(*documents):
    return _dump(json.dumps(documents))


@cache
def load(text):
    """The first document, which the caller must not change. Empty if it is no mapping."""
    try:
        document = next(yaml.safe_load_all(text), None)
    except yaml.YAMLError:
        return {}
    return document if isinstance(document, dict) else {}


def embedded(pair):
    return {"client-certificate-data": encode(pair.certificate), "client-key-data": encode(pair.key)}


def kubeconfig(server, ca=None, user=None, **cluster):
    """`ca` is in PEM. The keywords are further keys of the cluster, with `_` for `-`."""
    entry = {"server": f"https://{server}", **{key.replace("_", "-"): value for key, value in cluster.items()}}
    if ca:
        entry["certificate-authority-data"] = encode(ca)
    # cluster-info has no user, and its cluster has no name.
    name = "kubernetes" if user else ""
    document = {"apiVersion": "v1", "kind": "Config", "clusters": [{"name": name, "cluster": entry}]}
    if user:
        document["users"] = [{"name": "user", "user": user}]
        document["contexts"] = [{"name": "default", "context": {"cluster": name, "user": "user"}}]
        document["current-context"] = "default"
    return dump(document)


@cache
def kubeconfig_values(text):
    """The keys of the first cluster and the first user."""
    entries = ((load(text).get(f"{kind}s") or [{}])[0].get(kind) for kind in ("cluster", "user"))
    return {key: value for entry in entries if isinstance(entry, dict) for key, value in entry.items()}


def with_server(text, server):
    return re.sub(r"server: \S+", f"server: {server if '://' in server else f'https://{server}'}", text)


def manifest(name, flags, mounts=()):
    container = {"name": name, "image": name, "command": [name, *(f"--{key}={value}" for key, value in flags.items())]}
    volumes = [{"name": f"volume-{number}", "hostPath": {"path": path}} for number, path in enumerate(mounts)]
    spec = {"hostNetwork": True, "containers": [container], "volumes": volumes}
    return dump(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "kube-system"}, "spec": spec}
    )


def manifest_flags(text):
    container = (load(text).get("spec", {}).get("containers") or [{}])[0]
    return dict(word[2:].partition("=")[::2] for word in container.get("command", []) if word.startswith("--"))


def manifest_mounts(text):
    return [volume["hostPath"]["path"] for volume in load(text).get("spec", {}).get("volumes", [])]


def kubeadm_config(endpoint, **settings):
    document = {"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration", **settings}
    return dump({**document, "controlPlaneEndpoint": endpoint} if endpoint else document)


def join_config(endpoint):
    discovery = {"bootstrapToken": {"apiServerEndpoint": endpoint, "token": "abcdef.0123456789abcdef"}}
    return dump({"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "JoinConfiguration", "discovery": discovery})


def nginx(*upstreams, listen="127.0.0.1:6443"):
    servers = "".join(f"    server {upstream};\n" for upstream in upstreams)
    proxy = f"  server {{\n    listen {listen};\n    proxy_pass kube_apiserver;\n  }}\n"
    return f"events {{}}\nstream {{\n  upstream kube_apiserver {{\n{servers}  }}\n{proxy}}}\n"


def haproxy(*upstreams, listen="127.0.0.1:6443"):
    servers = "".join(f"  server cp{number} {upstream} check\n" for number, upstream in enumerate(upstreams, 1))
    return f"frontend api\n  bind {listen}\n  mode tcp\n  default_backend api\n\nbackend api\n  mode tcp\n{servers}"


def proxy_settings(text):
    """Where the nginx or haproxy of one of the texts above listens, and its upstreams."""
    return re.search(r"(?:listen|bind) ([^\s;]+)", text)[1], re.findall(r"server (?:cp\d+ )?([^\s;]+:\d+)", text)
