"""Healthy clusters, as their installers leave them."""

import json

from . import pki, texts, wire
from .api import resource
from .cluster import Cluster
from .host import BUILT, Host
from .pki import CA, ETCD_CA, FRONT_PROXY_CA
from .texts import ETC, PKI

ADDRESSES = {
    **{f"cp{number}": f"192.0.2.1{number}" for number in range(1, 10)},
    **{f"w{number}": f"192.0.2.2{number}" for number in range(1, 10)},
}
CP1, CP2, CP3 = (f"{ADDRESSES[name]}:6443" for name in ("cp1", "cp2", "cp3"))
LB_NAME, LB_IP = "lb.example.test", "192.0.2.2"
ENDPOINT, LOOPBACK = f"{LB_NAME}:8443", "127.0.0.1:6443"
# No host has this address.
NOWHERE = "192.0.2.99"
CLOSED = f"{NOWHERE}:6443"
# Another port of the load balancer, which is closed until a test opens it.
OTHER_PORT = f"{LB_NAME}:9443"
NODES = "cp1 cp2 w1 w2"
# The subjects of findings about the ConfigMaps.
KUBE_PROXY, KUBEADM_CONFIG = "ConfigMap/kube-system/kube-proxy", "ConfigMap/kube-system/kubeadm-config"
CLUSTER_INFO = "ConfigMap/kube-public/cluster-info"
_READY = {"type": "Ready", "status": "True"}
_SERVICE_NAMES = ("kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local")


def serving_pair(name, *sans, by=CA, **options):
    """An API server's certificate, with the names that kubeadm always gives it and these."""
    own = (name, *_SERVICE_NAMES, "10.96.0.1", ADDRESSES[name])
    return pki.issue("kube-apiserver", by, sans=tuple(dict.fromkeys([*own, *sans])), usage=pki.SERVER, **options)


def kubelet_pair(name, by=CA, **options):
    return pki.issue(f"system:node:{name}", by, organization="system:nodes", **options)


def client_pair(client, by=CA, **options):
    name, organization = {
        "admin": ("kubernetes-admin", "kubeadm:cluster-admins"),
        "super-admin": ("kubernetes-super-admin", "system:masters"),
    }.get(client, (f"system:kube-{client}", None))
    return pki.issue(name, by, organization=organization, **options)


def _api_server_flags(address, directory):
    return {
        "advertise-address": address,
        "client-ca-file": f"{directory}/ca.crt",
        "etcd-cafile": f"{directory}/etcd/ca.crt",
        "etcd-certfile": f"{directory}/apiserver-etcd-client.crt",
        "etcd-keyfile": f"{directory}/apiserver-etcd-client.key",
        "etcd-servers": "https://127.0.0.1:2379",
        "kubelet-client-certificate": f"{directory}/apiserver-kubelet-client.crt",
        "kubelet-client-key": f"{directory}/apiserver-kubelet-client.key",
        "kubelet-preferred-address-types": "InternalIP,ExternalIP,Hostname",
        "proxy-client-cert-file": f"{directory}/front-proxy-client.crt",
        "proxy-client-key-file": f"{directory}/front-proxy-client.key",
        "requestheader-allowed-names": "front-proxy-client",
        "requestheader-client-ca-file": f"{directory}/front-proxy-ca.crt",
        "requestheader-username-headers": "X-Remote-User",
        "secure-port": "6443",
        "service-account-issuer": "https://kubernetes.default.svc.cluster.local",
        "service-cluster-ip-range": "10.96.0.0/16",
        "tls-cert-file": f"{directory}/apiserver.crt",
        "tls-private-key-file": f"{directory}/apiserver.key",
    }


def _add_control_plane(cluster, name, endpoint, sans, directory):
    address = ADDRESSES[name]
    member = {"sans": (name, "localhost", "127.0.0.1", address), "usage": pki.SERVER + pki.CLIENT}
    pairs = {
        "ca": CA,
        "apiserver": serving_pair(name, *sans),
        "apiserver-kubelet-client": pki.issue("kube-apiserver-kubelet-client", CA),
        "apiserver-etcd-client": pki.issue("kube-apiserver-etcd-client", ETCD_CA),
        "front-proxy-ca": FRONT_PROXY_CA,
        "front-proxy-client": pki.issue("front-proxy-client", FRONT_PROXY_CA),
        "etcd/ca": ETCD_CA,
        "etcd/server": pki.issue(name, ETCD_CA, **member),
        "etcd/peer": pki.issue(name, ETCD_CA, key=f"{name} as a peer", **member),
        "etcd/healthcheck-client": pki.issue("kube-etcd-healthcheck-client", ETCD_CA),
    }
    for stem, pair in pairs.items():
        cluster.write_pair(name, f"{directory}/{stem}", pair, BUILT)

    servers = {"admin": endpoint, "controller-manager": f"{address}:6443", "scheduler": f"{address}:6443"}
    if name == "cp1":
        servers["super-admin"] = endpoint
    for client, server in servers.items():
        text = texts.kubeconfig(server, CA.certificate, texts.embedded(client_pair(client)))
        cluster.write(name, texts.KUBECONFIGS[client], text, BUILT)
    cluster.write(name, texts.ROOT_CONFIG, cluster[name].text(texts.ADMIN_CONF), BUILT)

    etcd = {
        "cert-file": f"{directory}/etcd/server.crt",
        "listen-peer-urls": f"https://{address}:2380",
        "peer-cert-file": f"{directory}/etcd/peer.crt",
    }
    pods = {"apiserver": (_api_server_flags(address, directory), directory), "etcd": (etcd, f"{directory}/etcd")}
    for client in ("controller-manager", "scheduler"):
        pods[client] = {"kubeconfig": texts.KUBECONFIGS[client], "leader-elect": "true"}, texts.KUBECONFIGS[client]
    for process, (flags, mount) in pods.items():
        cluster.write(name, texts.manifest_path(process), texts.manifest(texts.PODS[process], flags, [mount]), BUILT)
    cluster.boot(name, *pods)


def add_node(cluster, name, server, by=CA):
    """Join a node whose kubelet connects to `server`."""
    address, is_control_plane = ADDRESSES[name], name.startswith("cp")
    group = "kube_control_plane" if is_control_plane else "kube_node"
    cluster.hosts[name] = Host(name, address, group, interfaces=[address])
    pair, user = kubelet_pair(name, by), dict.fromkeys(("client-certificate", "client-key"), texts.KUBELET_PEM)
    cluster.write(name, texts.KUBELET_PEM, pair.certificate + pair.key, BUILT)
    cluster.write(name, texts.KUBELET_CONF, texts.kubeconfig(server, by.certificate, user), BUILT)
    labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}
    if is_control_plane:
        labels["node-role.kubernetes.io/control-plane"] = ""
    addresses = [{"type": "InternalIP", "address": address}, {"type": "Hostname", "address": name}]
    cluster.add(
        resource("v1", "Node", name, labels, status={"addresses": addresses, "conditions": [_READY]}),
        resource("v1", "Pod", f"kube-system/kube-proxy-{name}", {"k8s-app": "kube-proxy"}, spec={"nodeName": name}),
    )
    cluster.resolve(name, address).lease(name).boot(name, "kubelet", "kube-proxy")


def _add_objects(cluster, endpoint, kube_proxy_server, settings):
    account = "/var/run/secrets/kubernetes.io/serviceaccount"
    user, ca = {"tokenFile": f"{account}/token"}, f"{account}/ca.crt"
    cluster.write_configmap("kube-proxy", texts.kubeconfig(kube_proxy_server, None, user, certificate_authority=ca))
    cluster.write_configmap("cluster-info", texts.kubeconfig(endpoint, CA.certificate))
    cluster.write_configmap("kubeadm-config", texts.kubeadm_config(endpoint, **settings))
    authentication = {
        "requestheader-client-ca-file": FRONT_PROXY_CA.certificate,
        "requestheader-allowed-names": json.dumps(["front-proxy-client"]),
        "requestheader-username-headers": json.dumps(["X-Remote-User"]),
    }
    cluster.add(
        resource("v1", "ConfigMap", "kube-system/extension-apiserver-authentication", data=authentication),
        resource("v1", "Service", "default/kubernetes", spec={"clusterIP": "10.96.0.1", "clusterIPs": ["10.96.0.1"]}),
    )
    cluster.lease("kube-scheduler").lease("kube-controller-manager")


def _build(control_plane, workers, endpoint, kube_proxy_server, sans, directory):
    cluster = Cluster().resolve(LB_NAME, LB_IP)
    servers = [f"cp{number + 1}" for number in range(control_plane)]
    _add_objects(cluster, endpoint, kube_proxy_server, {"certificatesDir": directory, "apiServer": {"certSANs": sans}})
    for name in servers:
        add_node(cluster, name, f"{ADDRESSES[name]}:6443")
        _add_control_plane(cluster, name, endpoint, [wire.split(endpoint)[0], *sans], directory)
    for number in range(workers):
        add_node(cluster, f"w{number + 1}", endpoint)
    cluster.write("controller", texts.ADMIN_CONF, cluster["cp1"].text(texts.ADMIN_CONF))
    return cluster.publish(*(ADDRESSES[name] for name in servers))


def api_servers(cluster):
    return [f"{host.address}:6443" for host in cluster.hosts.values() if host.own_server]


def kubeadm(control_plane=2, workers=2, endpoint=ENDPOINT, sans=()):
    """The nodes cp1, cp2, w1 and w2, and a load balancer. A control-plane node's own clients use its API server."""
    cluster = _build(control_plane, workers, endpoint, endpoint, list(sans), PKI)
    return cluster.serve(ENDPOINT, *api_servers(cluster))


def kubespray(control_plane=2, workers=2, proxy="nginx", sans=()):
    """kubespray's default: no load balancer, cp1 as the endpoint, and a proxy on each worker's loopback."""
    servers = [f"cp{number + 1}" for number in range(control_plane)]
    sans = ["localhost", "127.0.0.1", *servers, *(ADDRESSES[name] for name in servers), *sans]
    cluster = _build(control_plane, workers, CP1, LOOPBACK, sans, f"{ETC}/ssl")
    for name in servers:
        config = texts.kubeadm_config(f"{ADDRESSES[name]}:6443", apiServer={"certSANs": sans})
        cluster.write(name, texts.KUBEADM_FILE, config, BUILT)
    hosts = " ".join(name for name in cluster.hosts if name not in servers)
    pod, path, config = {
        "nginx": ("nginx-proxy", texts.NGINX, texts.nginx),
        "haproxy": ("haproxy", texts.HAPROXY, texts.haproxy),
    }[proxy]
    cluster.write(hosts, path, config(*api_servers(cluster)), BUILT)
    cluster.write(hosts, f"{texts.MANIFESTS}/{pod}.yml", texts.manifest(pod, {}, [f"/etc/{proxy}"]), BUILT)
    cluster.write(hosts, texts.JOIN_FILE, texts.join_config(CP1), BUILT)
    return cluster.replace(hosts, texts.KUBELET_CONF, CP1, "localhost:6443", BUILT).boot(hosts, proxy, "kubelet")
