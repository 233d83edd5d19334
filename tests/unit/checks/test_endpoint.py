"""Which endpoint is meant, and what rests on it."""

import pytest
from snapshots.shapes import (
    ADDRESSES,
    CLOSED,
    CP1,
    CP2,
    ENDPOINT,
    KUBEADM_CONFIG,
    LB_IP,
    LB_NAME,
    NODES,
    OTHER_PORT,
    kubeadm,
    kubespray,
)
from snapshots.table import error, fault, healthy, warning

ISSUER = f"https://{ENDPOINT}"
USUAL_ISSUER = "https://kubernetes.default.svc.cluster.local"


def two_ports():
    return kubeadm().serve(OTHER_PORT, CP1, CP2)


def under_the_old_default_name(address):
    """Up to 2.29, kubespray gave this name to a load balancer that had none."""
    name = "lb-apiserver.kubernetes.local"
    cluster = kubeadm(endpoint=f"{name}:8443", sans=[address]).resolve(name, LB_IP)
    return cluster.given(loadbalancer_apiserver={"address": address, "port": 8443})


def virtual_address():
    """Both API servers advertise it, and cp1 holds it now."""
    cluster = kubeadm(endpoint="192.0.2.5:6443").flags("cp1 cp2", "apiserver", advertise_address="192.0.2.5")
    return cluster.set("cp1", interfaces=[ADDRESSES["cp1"], "192.0.2.5"]).publish("192.0.2.5")


ROWS = [
    fault(
        "kubeadm-config alone was edited, to an address that works",
        lambda: two_ports().point_configmap("kubeadm-config", OTHER_PORT),
        error("endpoint-unclear", OTHER_PORT, expected=f"{OTHER_PORT} or {ENDPOINT}", found=OTHER_PORT),
    ),
    healthy("an endpoint that no variable declares", kubeadm, "endpoint-unclear"),
    healthy("a load balancer with a second port that nothing uses", two_ports, "endpoint-unclear"),
    fault(
        "the inventory has another endpoint that works",
        lambda: two_ports().given(apiwire_endpoint=OTHER_PORT),
        error("endpoint-disputed", KUBEADM_CONFIG, expected=OTHER_PORT, found=ENDPOINT),
    ),
    fault(
        "the inventory has an endpoint that is closed",
        lambda: kubeadm().given(apiwire_endpoint=OTHER_PORT),
        error("endpoint-disputed", KUBEADM_CONFIG, expected=OTHER_PORT, found=ENDPOINT),
    ),
    fault(
        "kubespray's variables have another port",
        lambda: two_ports().given(apiserver_loadbalancer_domain_name=LB_NAME, loadbalancer_apiserver={"port": 9443}),
        error("endpoint-disputed", KUBEADM_CONFIG, expected=OTHER_PORT, found=ENDPOINT),
    ),
    *(
        healthy(
            f"an older kubespray's load balancer at {address}",
            lambda address=address: under_the_old_default_name(address),
            "endpoint-disputed",
        )
        for address in (LB_IP, "127.0.0.2")
    ),
    healthy("the inventory has the endpoint", lambda: kubeadm().given(apiwire_endpoint=ENDPOINT), "endpoint-disputed"),
    healthy(
        "the inventory has the endpoint's name without its port",
        lambda: kubeadm().given(apiwire_endpoint=LB_NAME),
        "endpoint-disputed",
    ),
    healthy(
        "kubespray's sample inventory",
        lambda: kubespray().given(loadbalancer_apiserver_port=6443, loadbalancer_apiserver_healthcheck_port=8081),
        "endpoint-disputed",
    ),
    fault(
        "one of two API servers is the endpoint",
        lambda: kubeadm(endpoint=CP1),
        warning("single-point-of-failure", CP1, "cp2 w1 w2", found="cp1"),
    ),
    fault(
        "the endpoint's name resolves to one of two API servers",
        lambda: kubeadm(endpoint=f"{LB_NAME}:6443").resolve(LB_NAME, ADDRESSES["cp2"]),
        warning("single-point-of-failure", f"{LB_NAME}:6443", "cp1 w1 w2", found="cp2"),
    ),
    healthy("the only API server is the endpoint", lambda: kubeadm(1, endpoint=CP1), "single-point-of-failure"),
    healthy(
        "the endpoint's name resolves to every API server",
        lambda: kubeadm(endpoint=f"{LB_NAME}:6443").resolve(LB_NAME, ADDRESSES["cp1"], ADDRESSES["cp2"]),
        "single-point-of-failure",
    ),
    healthy("the first node is only for joins", kubespray, "single-point-of-failure"),
    healthy("a virtual address", virtual_address, "single-point-of-failure", "advertise-address"),
    fault(
        "the token issuer is the endpoint",
        lambda: kubeadm().flags("cp1 cp2", "apiserver", service_account_issuer=ISSUER),
        warning("token-issuer", ISSUER, "cp1 cp2", found=ISSUER),
    ),
    fault(
        "the second token issuer is an earlier endpoint",
        lambda: kubeadm(sans=["old.example.test"]).flags(
            "cp2", "apiserver", service_account_issuer=f"{USUAL_ISSUER},https://old.example.test"
        ),
        warning("token-issuer", "https://old.example.test", "cp2"),
    ),
    healthy("the token issuer is the Service's name", kubeadm, "token-issuer"),
    healthy(
        "the token issuer is another server",
        lambda: kubeadm().flags("cp1 cp2", "apiserver", service_account_issuer="https://oidc.example.test/prod"),
        "token-issuer",
    ),
    fault(
        "kubeadm-config alone was edited, to a closed address",
        lambda: kubeadm().point_configmap("kubeadm-config", CLOSED),
        error("endpoint-unclear", CLOSED, expected=ENDPOINT, found=CLOSED),
        error("endpoint-no-route", CLOSED, NODES),
    ),
]


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_findings(row):
    row.check()
