"""What many tests ask of a lab."""

import yaml
from lab.base import CLUSTER_INFO, KUBE_PROXY, KUBEADM_CONFIG


def dial(lab, node, name="kubelet.conf"):
    """Ask the API as the real kubectl does with one of a node's kubeconfigs."""
    kubeconfig = lab.path(node, f"/etc/kubernetes/{name}")
    return lab.run(node, lab.programs / "kubectl", f"--kubeconfig={kubeconfig}", "get", "--raw=/api")


def server_of(lab, node, name="kubelet.conf"):
    return yaml.safe_load(lab.path(node, f"/etc/kubernetes/{name}").read_text())["clusters"][0]["cluster"]["server"]


def shared(lab, place):
    namespace, name, key = place
    return lab.configmap(namespace, name)["data"][key]


def contents(lab):
    """Every byte, mode and owner that a run could change."""
    found = {place: shared(lab, place) for place in (KUBE_PROXY, KUBEADM_CONFIG, CLUSTER_INFO)}
    for node in lab.nodes:
        for directory in ("/etc/kubernetes", "/etc/nginx/nginx.conf", "/root/.kube"):
            top = lab.path(node, directory)
            for path in [top, *top.rglob("*")]:
                if path.is_file():
                    stat = path.stat()
                    found[node, str(path.relative_to(lab.path(node)))] = path.read_bytes(), stat.st_mode, stat.st_uid
    return found


def kubespray(lab):
    """The variables of a kubespray cluster behind this lab's load balancer."""
    return {
        "loadbalancer_apiserver": {
            "address": lab.address("lb") if lab.lb_host[0].isalpha() else lab.lb_host,
            "port": lab.lb_port,
        },
        "apiserver_loadbalancer_domain_name": lab.lb_host,
        "loadbalancer_apiserver_localhost": False,
        "kube_apiserver_port": lab.bind_port,
    }


def failing(run):
    """The rule and hosts of each finding that fails the run, in the report's order."""
    found = (one for one in run.findings() if one["severity"] != "warning")
    return [(one["rule"], *sorted(one["hosts"])) for one in found]
