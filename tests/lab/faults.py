"""Three ways in which a real cluster comes to hold the wrong endpoint. Each returns the wrong server's URL."""

from .base import CLUSTER_INFO, KUBE_PROXY, KUBEADM_CONFIG, Lab


def kube_proxy_on_loopback(lab: Lab) -> str:
    """The shared ConfigMap holds a value that could suit only a control-plane node."""
    return _point_kube_proxy(lab, f"127.0.0.1:{lab.bind_port}")


def endpoint_without_port(lab: Lab) -> str:
    """controlPlaneEndpoint lacks its port, so kubeadm wrote the bind port, which the load balancer does not serve."""
    right, wrong = f"https://{lab.endpoint}", f"https://{lab.lb_host}:{lab.bind_port}"
    setting = "controlPlaneEndpoint: "
    lab.replace_in_configmap(*KUBEADM_CONFIG, setting + lab.endpoint, setting + lab.lb_host)
    for place in (KUBE_PROXY, CLUSTER_INFO):
        lab.replace_in_configmap(*place, right, wrong)
    kubelets = []
    for node in lab.nodes:
        for name in ("admin.conf", "super-admin.conf", "kubelet.conf"):
            path = f"/etc/kubernetes/{name}"
            # From 1.33 a control-plane node's kubelet dials its own API server, and is spared.
            if lab.path(node, path).exists() and right in lab.path(node, path).read_text():
                lab.replace_in_file(node, path, right, wrong)
                kubelets += [node] * (name == "kubelet.conf")
    lab.reload_clients(kubelets)
    return wrong


def kube_proxy_on_first_node(lab: Lab) -> str:
    """Works, but bypasses the load balancer until the first control-plane node fails."""
    return _point_kube_proxy(lab, lab.api_server("cp1"))


def _point_kube_proxy(lab: Lab, address: str) -> str:
    lab.replace_in_configmap(*KUBE_PROXY, f"https://{lab.endpoint}", f"https://{address}")
    lab.reload_clients()
    return f"https://{address}"
