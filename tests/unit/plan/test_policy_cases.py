"""The policy, case by case: the server that a client should have, and the other routes that it may keep."""

from dataclasses import replace

import pytest
from ansible_collections.apiwire.k8s.plugins.plugin_utils._base.address import Address
from ansible_collections.apiwire.k8s.plugins.plugin_utils._installers.registry import installer_named
from ansible_collections.apiwire.k8s.plugins.plugin_utils._plan.policy import Route, Wiring, servers

BALANCER = Address("lb.example.test", 443)
FIRST_NODE, THIS_NODE, BEHIND_NAT = (Address(host, 6443) for host in ("192.0.2.11", "192.0.2.12", "198.51.100.11"))
LOCALHOST, LOOPBACK = Address("localhost", 6443), Address("127.0.0.1", 6443)

# What the cluster has, and where the client is.
BALANCED = {"endpoint": BALANCER, "balancer": BALANCER}
UNBALANCED = {"endpoint": FIRST_NODE, "unbalanced": True}
PROXIED = UNBALANCED | {"proxy_port": 6443}
REDUNDANT = PROXIED | {"proxy_is_redundant": True}
MOVING = {"moving": True}
CONTROL_PLANE = {"control_plane": True, "advertised": THIS_NODE, "own_server": LOOPBACK}

USUAL = {Route.ENDPOINT, Route.ALTERNATIVE, Route.OWN_SERVER, Route.LOCAL_PROXY}
ANY = USUAL | {Route.ONE_SERVER, Route.EXTERNAL, Route.OTHER}
NOT_ONE_NODE = ANY - {Route.ENDPOINT, Route.ONE_SERVER}
OWN = {Route.OWN_SERVER, Route.OWN_SERVER_AS_OLD_ENDPOINT}


def wiring(installer, settings, release=None):
    return Wiring(installer_named(installer).convention_of(release), **settings)


KUBEADM = wiring("kubeadm", BALANCED)
KUBEADM_CP = wiring("kubeadm", BALANCED | CONTROL_PLANE)
KOPS_CP = wiring("kops", BALANCED | CONTROL_PLANE)

# The client, its wiring, the preferred server and the acceptable routes.
CASES = {
    # With a load balancer.
    "a worker uses the load balancer": ("kubelet", KUBEADM, BALANCER, USUAL),
    "it comes before a proxy": ("kubelet", replace(KUBEADM, proxy_port=6443), BALANCER, USUAL),
    "kube-proxy uses it": ("kube-proxy", KUBEADM, BALANCER, USUAL),
    "kubeadm records it": ("kubeadm", KUBEADM, BALANCER, USUAL),
    "a node may have joined through one server": ("kubeadm-join", KUBEADM, BALANCER, USUAL | {Route.ONE_SERVER}),
    "the scheduler starts without it": ("scheduler", KUBEADM_CP, THIS_NODE, USUAL),
    "so does the controller manager": ("controller-manager", KUBEADM_CP, THIS_NODE, USUAL),
    "a control-plane kubelet up to 1.32": ("kubelet", KUBEADM_CP, BALANCER, USUAL),
    "a control-plane kubelet from 1.33": ("kubelet", replace(KUBEADM_CP, kubelet_local=True), THIS_NODE, USUAL),
    "admin.conf uses it": ("admin", KUBEADM_CP, BALANCER, USUAL),
    "only root may use an external address": ("root", KUBEADM_CP, BALANCER, USUAL | {Route.EXTERNAL}),
    # Without one.
    "any route that works will do": ("kubelet", wiring("kubespray", UNBALANCED), FIRST_NODE, ANY),
    "a worker uses its proxy": ("kubelet", wiring("kubespray", PROXIED), LOCALHOST, ANY),
    "kube-proxy uses its IP address": ("kube-proxy", wiring("kubespray", PROXIED), LOOPBACK, ANY),
    "or as it is spelled": ("kubelet", wiring("kubeadm", PROXIED | {"proxy_host": "127.0.0.1"}), LOOPBACK, ANY),
    "a redundant proxy rules out one node": ("kubelet", wiring("kubespray", REDUNDANT), LOCALHOST, NOT_ONE_NODE),
    "for kube-proxy too": ("kube-proxy", wiring("kubespray", REDUNDANT), LOOPBACK, NOT_ONE_NODE),
    "but not for an add-on": ("calico", wiring("kubespray", REDUNDANT), LOCALHOST, ANY),
    "a joining node has no proxy yet": ("cluster-info", wiring("kubespray", REDUNDANT), FIRST_NODE, ANY),
    # Installers' conventions.
    "kubeadm's file has the endpoint": ("kubeadm-file", wiring("kubeadm", UNBALANCED | CONTROL_PLANE), FIRST_NODE, ANY),
    "kubespray renders its own node": ("kubeadm-file", wiring("kubespray", PROXIED | CONTROL_PLANE), THIS_NODE, ANY),
    "joining behind NAT": ("kubeadm-join", wiring("kubespray", PROXIED | {"discovery": BEHIND_NAT}), BEHIND_NAT, ANY),
    "kubespray 2.31": ("scheduler", wiring("kubespray", BALANCED | CONTROL_PLANE, (2, 31)), THIS_NODE, USUAL),
    "kubespray 2.30": ("scheduler", wiring("kubespray", BALANCED | CONTROL_PLANE, (2, 30)), BALANCER, USUAL),
    "kubespray 2.30, proxied": ("admin", wiring("kubespray", PROXIED | CONTROL_PLANE, (2, 30)), LOOPBACK, ANY),
    "it leaves super-admin": ("super-admin", wiring("kubespray", PROXIED | CONTROL_PLANE, (2, 30)), FIRST_NODE, ANY),
    "kops keeps components on loopback": ("scheduler", KOPS_CP, LOOPBACK, USUAL),
    "and its static kube-proxy": ("kube-proxy", KOPS_CP, LOOPBACK, USUAL),
    "but not people": ("admin", KOPS_CP, BALANCER, USUAL),
    # During a move.
    "a worker keeps nothing that may close": ("kubelet", replace(KUBEADM, **MOVING), BALANCER, OWN | {Route.ENDPOINT}),
    "people follow it": ("admin", replace(KUBEADM_CP, **MOVING), BALANCER, {Route.OWN_SERVER, Route.ENDPOINT}),
    "a move to proxies": ("kubelet", wiring("kubeadm", PROXIED | MOVING), LOCALHOST, OWN | {Route.LOCAL_PROXY}),
    "the control plane does not depend on one node": (
        "kubelet",
        wiring("kubespray", PROXIED | MOVING | CONTROL_PLANE),
        THIS_NODE,
        OWN | {Route.LOCAL_PROXY},
    ),
    "the record keeps a real API server": (
        "kubeadm",
        wiring("kubeadm", PROXIED | MOVING),
        FIRST_NODE,
        OWN | {Route.LOCAL_PROXY, Route.ENDPOINT},
    ),
}


@pytest.mark.parametrize(("client", "given", "preferred", "acceptable"), CASES.values(), ids=CASES)
def test_a_clients_servers(client, given, preferred, acceptable):
    chosen = servers(given, client)
    assert (chosen.preferred, chosen.acceptable) == (preferred, acceptable)


def test_one_of_several_listed_servers_may_be_a_single_node():
    assert servers(KUBEADM, "cilium", listed=True).acceptable == USUAL | {Route.ONE_SERVER}


def test_only_a_nodes_own_server_has_the_load_balancer_as_its_fallback():
    assert [servers(KUBEADM_CP, client).fallback for client in ("scheduler", "admin")] == [BALANCER, None]
