"""Random kubespray inventories, against a second model: write down what kubespray does, then see who listens."""

import random

import pytest
from ansible_collections.apiwire.k8s.plugins.plugin_utils._plan.plan import endpoint_plan

VIP = "192.0.2.100"
CHOICES = {
    "loadbalancer_apiserver": [
        {"address": address, **port}
        for address in (VIP, "lb.example.test")
        for port in ({}, {"port": 443}, {"port": "6443"})
    ],
    "apiserver_loadbalancer_domain_name": ["api.example.test"],
    "loadbalancer_apiserver_localhost": [True, False, False, "false"],
    "loadbalancer_apiserver_port": [6443, "8443"],
    "kube_apiserver_port": [6443, 8443, "443"],
    "kube_network_plugin": ["calico", "cilium", "flannel", "flannel"],
    "kube_proxy_remove": [False, False, True],
}


def generate(rng):
    shared = {name: rng.choice(values) for name, values in CHOICES.items() if rng.random() < 0.45}
    if rng.random() < 0.15:
        shared |= {"kube_vip_enabled": True, "kube_vip_controlplane_enabled": True, "kube_vip_address": VIP}
    control_plane = [f"cp{number}" for number in range(rng.randint(1, 3))]
    workers = [f"w{number}" for number in range(rng.randint(0, 2))]
    order = rng.sample(control_plane + workers, len(control_plane + workers))
    bind, nat = rng.choice(["::"] * 4 + ["0.0.0.0", "own"]), rng.random() < 0.3
    hostvars = {}
    for number, host in enumerate(order, 11):
        ip = f"192.0.2.{number}"
        own = {"ip": ip, "ansible_hostname": host, "kube_apiserver_bind_address": ip if bind == "own" else bind}
        hostvars[host] = shared | own | ({"access_ip": f"198.51.100.{number}"} if nat else {})
    return hostvars, {"all": order, "kube_control_plane": control_plane, "kube_node": workers or control_plane}


class Kubespray:
    def __init__(self, hostvars, groups):
        self.hostvars, self.order, self.control_plane = hostvars, groups["all"], groups["kube_control_plane"]
        self.shared = shared = hostvars[self.control_plane[0]]
        self.port = int(shared.get("kube_apiserver_port", 6443))
        self.local_port = int(shared.get("loadbalancer_apiserver_port", self.port))
        self.balancer = shared.get("loadbalancer_apiserver")
        self.local = bool(shared.get("loadbalancer_apiserver_localhost", not self.balancer))
        self.first = shared.get("access_ip", shared["ip"]), self.port
        self.endpoint = shared["ip"], self.port
        if self.balancer:
            name = "localhost" if self.local else self.balancer["address"]
            port = int(self.balancer.get("port", self.port))
            self.endpoint = shared.get("apiserver_loadbalancer_domain_name", name), port

    def bind(self, host):
        return self.hostvars[host]["kube_apiserver_bind_address"]

    def own_endpoint(self, host):
        if self.balancer:
            return self.endpoint
        if host in self.control_plane:
            return self.bind(host).replace("::", "127.0.0.1"), self.port
        return ("localhost", self.local_port) if self.local else self.first

    def discovery(self, host):
        own = self.own_endpoint(host)
        return self.first if own[0] in ("localhost", "127.0.0.1") else own

    def rewrites(self, host):
        return not self.balancer and self.discovery(host) != self.own_endpoint(host)

    def kubelet(self, worker):
        return self.own_endpoint(worker) if self.rewrites(worker) else self.endpoint

    def kube_proxy(self):
        if self.shared.get("kube_proxy_remove"):
            return None
        return ("127.0.0.1", self.port) if self.local and self.rewrites(self.order[0]) else self.endpoint

    def proxied(self, host):
        return self.local and (host not in self.control_plane or self.bind(host) != "::")

    def wide(self, host):
        return host in self.control_plane and self.bind(host) in ("::", "0.0.0.0")

    def answers(self, host, server):
        name, port = server
        if name in ("localhost", "127.0.0.1"):
            return (self.proxied(host) and port == self.local_port) or (self.wide(host) and port == self.port)
        if (
            server == self.endpoint
            and self.shared.get("kube_vip_enabled")
            and (self.balancer or {}).get("address") == VIP
        ):
            return port == self.port and all(map(self.wide, self.control_plane))
        return name != "0.0.0.0"

    def works(self):
        plugin = self.shared.get("kube_network_plugin", "calico")
        for host in self.order:
            in_use = [self.own_endpoint(host), self.kube_proxy()]
            if self.local and not self.balancer and plugin != "flannel":
                in_use.append(("localhost", self.local_port))
            if not all(self.answers(host, server) for server in in_use if server):
                return False
            if self.proxied(host) and self.wide(host) and self.local_port == self.port:
                return False
        joins = {host: self.endpoint if self.balancer else self.discovery(host) for host in self.control_plane[1:]}
        return not any(name in ("localhost", self.hostvars[host]["ip"]) for host, (name, _) in joins.items())


def url(server):
    return server and "https://{}:{}".format(*server)


@pytest.mark.parametrize("seed", range(2))
def test_an_error_exactly_when_the_cluster_cannot_work(seed):
    rng, verdicts = random.Random(seed), []
    for _ in range(500):
        hostvars, groups = generate(rng)
        model = Kubespray(hostvars, groups)
        plan = endpoint_plan(hostvars, groups, installer="kubespray", kubernetes_version="1.34")
        errors = [problem for problem in plan["problems"] if problem["severity"] == "error"]
        verdicts.append(model.works())
        assert model.works() == (not errors), (model.shared, groups, errors)
        assert all(error["variable"] in error["message"] for error in errors)
        if errors:
            continue
        assert f"https://{plan['control_plane_endpoint']}" == url(model.endpoint)
        assert plan["kube_proxy_server"] == url(model.kube_proxy()), (model.shared, groups)
        for host, entry in plan["hosts"].items():
            if entry["role"] == "worker":
                assert entry["servers"]["kubelet"] == url(model.kubelet(host))
            else:
                assert {model.endpoint[0], model.first[0], "localhost", "127.0.0.1"} <= set(entry["cert_sans"])
    assert 100 < sum(verdicts) < 400
