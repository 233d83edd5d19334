"""Clusters to take snapshots of: healthy ones, and ones with faults of every family of rules.

Each function breaks a healthy lab and gives the run of `verify` that saw it.
"""

import json
import re
import shutil

import addons
import pki
import yaml
from direct import job
from lab import faults
from lab.base import KUBEADM_CONFIG
from lab.bystanders import HAPROXY, NGINX, black_hole, local_proxy, point_at, proxy_config
from lab.extensions import objects
from lab.extensions.network import NO_ROUTE
from lab.extensions.objects import issue
from lab.extensions.server import AUTHENTICATION
from lab.proxies import tls_front
from lab.system import write
from support import kubespray, shared

from .repairs import (
    ADMIN,
    ALLOWED_NAMES,
    KUBELET,
    MANIFEST,
    NEAR_ITS_END,
    SCHEDULER,
    replace_serving_key,
    serve_webhook,
    trust_another_ca,
)

LIGHT, FULL = {}, {}


def _among(cases):
    return lambda case: cases.setdefault(case.__name__.replace("_", "-"), case)


light, full = _among(LIGHT), _among(FULL)


def _verify(lab, **variables):
    return job(lab, "verify", {f"apiwire_{name}": value for name, value in variables.items()})


@light
def healthy(lab, _):
    return _verify(lab)


@light
def healthy_with_add_ons(lab, _):
    at = lab.endpoint
    with addons.installed(lab, [*addons.cilium(at), *addons.calico(at), *addons.flannel(at), *addons.kube_router(at)]):
        return _verify(lab)


@light
def healthy_under_kubespray(lab, _):
    return job(lab, "verify", kubespray(lab))


@light
def external_endpoints(lab, _):
    closed, unnamed = f"{lab.lb_host}:{lab.reserve_port()}", f"{lab.other_lb_host}:{lab.lb_port}"
    return _verify(lab, external_endpoints=[closed, unnamed])


@light
def endpoint_without_port(lab, _):
    faults.endpoint_without_port(lab)
    return _verify(lab, endpoint=lab.endpoint)


@light
def stale_copies(lab, _):
    dead = f"{lab.lb_host}:{lab.reserve_port()}"
    faults.kube_proxy_on_loopback(lab)
    point_at(lab, lab.api_server("cp1"), ["w2"])
    lab.replace_in_file("cp2", ADMIN, lab.endpoint, dead)
    discovery = {"bootstrapToken": {"apiServerEndpoint": dead, "unsafeSkipCAVerification": True}}
    join = {"apiVersion": "kubeadm.k8s.io/v1beta3", "kind": "JoinConfiguration", "discovery": discovery}
    write(lab.path("w2", "/etc/kubernetes/kubeadm-client.conf"), yaml.safe_dump(join))
    trust_another_ca(lab)
    return _verify(lab)


@light
def inventory_names_another_endpoint(lab, _):
    return _verify(lab, endpoint=f"{lab.lb_host}:{lab.open_port()}")


@light
def kubeadm_config_edited_alone(lab, _):
    lab.replace_in_configmap(*KUBEADM_CONFIG, lab.endpoint, f"{lab.lb_host}:{lab.open_port()}")
    return _verify(lab)


@light
def one_node_as_the_endpoint(lab, _):
    point_at(lab, lab.api_server("cp1"))
    return _verify(lab)


@light
def local_proxies(lab, _):
    ports = {node: lab.reserve_port() for node in lab.workers}
    for node, port in ports.items():
        point_at(lab, f"127.0.0.1:{port}", [node])
        lab.replace_in_file(node, KUBELET, "    server:", "    tls-server-name: kubernetes\n    server:")
    write(lab.path("w2", HAPROXY), proxy_config(HAPROXY, ports["w2"], list(map(lab.api_server, lab.control_plane))))
    with local_proxy(lab, "w1", NGINX, ports["w1"], [f"127.0.0.19:{lab.bind_port}"]):
        return _verify(lab)


@light
def stale_add_ons(lab, _):
    dead = f"{lab.lb_host}:{lab.reserve_port()}"
    workloads = [*addons.cilium(dead, metadata=addons.HELM), *addons.calico(dead), *addons.flannel(dead)]
    workloads += addons.konnectivity(f"127.0.0.9:{lab.open_port()}")
    for node, address in (("cp1", lab.lb_host), ("cp2", lab.other_lb_host)):
        pod = addons.kube_vip_pod(addons.kube_vip(address, lab.bind_port))
        write(lab.path(node, "/etc/kubernetes/manifests/kube-vip.yaml"), pod)
    with addons.installed(lab, workloads):
        return _verify(lab)


@light
def balancer_refuses(lab, _):
    lab.close_port(lab.lb_port)
    return _verify(lab)


@light
def balancer_drops(lab, _):
    lab.close_port(lab.lb_port)
    with black_hole(lab.endpoint):
        return _verify(lab, timeout=8)


@light
def balancer_on_the_bind_port(lab, _):
    lab.close_port(lab.lb_port)
    lab.open_port(lab.bind_port)
    return _verify(lab, endpoint=lab.endpoint)


@light
def balancer_ends_tls(lab, _):
    lab.close_port(lab.lb_port)
    pair = "".join(lab.path("cp1", f"{pki.PKI}/apiserver.{part}").read_text() for part in ("crt", "key"))
    with tls_front(lab.directory, lab.endpoint, pair, f"{lab.api_server('cp1')} ssl verify none"):
        return _verify(lab)


@light
def certificate_dates(lab, _):
    pki.expire(lab, "cp2", SCHEDULER)
    pki.expire(lab, "w1", pki.KUBELET)
    pki.reissue(lab, "cp1", "/etc/kubernetes/controller-manager.conf", days=NEAR_ITS_END)
    pki.reissue(lab, "cp1", SCHEDULER, days=(1, 365))
    authority = pki.authority(lab, "front-proxy-ca")
    short = pki.sign(authority[0], authority, days=(-400, 20))
    for node in lab.control_plane:
        pki.write(lab.path(node, f"{pki.PKI}/front-proxy-ca.crt"), short)
    return _verify(lab)


@light
def certificate_names(lab, _):
    pki.reissue(lab, "cp2", pki.SERVING, without=[lab.lb_host])
    pki.loaded(lab, "cp2")
    config = yaml.safe_load(shared(lab, KUBEADM_CONFIG))
    config["apiServer"]["certSANs"] = ["late.example.test"]
    lab.replace_in_configmap(*KUBEADM_CONFIG, shared(lab, KUBEADM_CONFIG), yaml.safe_dump(config))
    return _verify(lab, extra_sans=["api.example.test"], retire_sans=["192.0.2.1"])


@light
def keys_and_credentials(lab, _):
    replace_serving_key(lab, "cp2")
    stranger, config = issue("system:kube-scheduler"), yaml.safe_load(lab.path("cp1", SCHEDULER).read_text())
    pair = {"client-certificate-data": stranger.pem, "client-key-data": stranger.key_pem}
    config["users"][0]["user"] = {name: objects.encoded(text) for name, text in pair.items()}
    lab.path("cp1", SCHEDULER).write_text(yaml.safe_dump(config))
    return _verify(lab)


@light
def manifests(lab, _):
    text = lab.path("cp1", MANIFEST).read_text()
    write(lab.path("cp1", MANIFEST + ".bak"), text.replace("--allow-privileged=true", "--allow-privileged=false"))
    edited = lab.path("cp2", MANIFEST)
    edited.write_text(re.sub(r"--secure-port=\d+", f"--secure-port={lab.reserve_port()}", edited.read_text()))
    return _verify(lab)


@light
def nodes_that_cannot_be_read(lab, _):
    kubeconfig = lab.path("w1", KUBELET)
    kubeconfig.write_bytes(kubeconfig.read_bytes()[:120])
    shutil.rmtree(lab.path("w2", "/etc/kubernetes"))
    write(lab.path("w2", "/var/lib/rancher/k3s/agent/marker"), "")
    return _verify(lab)


@light
def api_server_down(lab, _):
    lab.stop_api_server("cp1")
    return _verify(lab)


@light
def webhooks(lab, network):
    ca, other_ca, app = issue("Lab CA", ca=True), issue("Other CA", ca=True), {"app": "hook"}

    def webhook(namespace, issued, bundle=ca.pem, **more):
        network.pod(namespace, "hook", app, issued, **more)
        serve_webhook(network, namespace, app, 1, bundle)

    webhook("healthy", issue("hook.healthy.svc", ca))
    webhook("expired", issue("hook.expired.svc", ca, days=(-9, -1)))
    webhook("other-ca", issue("hook.other-ca.svc", ca), other_ca.pem)
    webhook("stale", issue("hook.stale.svc", ca, days=(-9, -1)), mounts=issue("hook.stale.svc", ca))
    webhook("plain-http", None)
    webhook("no-route", issue("hook.no-route.svc", ca), address=NO_ROUTE)
    network.pod("mixed", "ours", {"tier": "manager", **app}, issue("hook.mixed.svc", ca))
    network.pod("mixed", "theirs", {"tier": "manager", "app": "other"}, issue("other.svc", other_ca))
    serve_webhook(network, "mixed", {"tier": "manager"}, 2, ca.pem)
    network.create(objects.webhook("no-service", objects.client_config("no-service", "hook", ca.pem)))
    network.create(objects.api_service("orphan.lab.test", objects.client_config("orphan", "hook", ca.pem)))
    return _verify(lab, timeout=60)


@light
def front_proxy(lab, network):
    def set_names(text):
        network.request("PATCH", AUTHENTICATION, {"data": {ALLOWED_NAMES: text}}, "application/merge-patch+json")

    other = issue("front-proxy-client", issue("Other CA", ca=True))
    for end, text in (("crt", other.pem), ("key", other.key_pem)):
        lab.path("cp2", f"{pki.PKI}/front-proxy-client.{end}").write_text(text)
    set_names("[front-proxy-client]")
    run = _verify(lab)
    set_names(json.dumps(["front-proxy-client"]))
    return run


@full
def healthy_with_kubelets(lab):
    return lab.playbook("verify")


@full
def running_processes(lab):
    lab.replace_in_file("cp1", SCHEDULER, lab.api_server("cp1"), lab.endpoint)
    lab.run("w1", "systemctl", "stop", "kubelet")
    return lab.playbook("verify")


@full
def kube_proxy_on_loopback(lab):
    faults.kube_proxy_on_loopback(lab)
    assert "w1" in lab.nodes_without_new_service()
    return lab.playbook("verify")


@full
def stale_hosts_entry(lab):
    stale = f"{lab.address('controller')} {lab.lb_host}"
    lab.replace_in_file("w1", "/etc/hosts", f"{lab.address('lb')} {lab.lb_host}", stale)
    return lab.playbook("verify")
