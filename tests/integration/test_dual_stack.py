"""A live dual-stack cluster, with IPv6 first and kube-proxy in nftables mode."""

import pytest
from direct import job
from lab import faults
from lab.base import KUBE_PROXY
from lab.full.dual_stack import DualStackLab
from network_faults import check_clean, check_one_backend, check_pod_network_mtu
from support import server_of, shared

pytestmark = [pytest.mark.long, pytest.mark.lab_shape("dual-stack")]


@pytest.fixture
def dual(full_lab):
    return full_lab(cp=2, workers=1, spare=0, kind=DualStackLab)


def check_healthy(dual):
    tables = dual.run("w1", "nft", "list", "tables")
    assert "table ip6 kube-proxy" in tables and "table ip kube-proxy" in tables
    dual.deploy("idle", "import time; time.sleep(3600)", pod={"nodeName": "w1"})
    run = check_clean(dual)
    checked = {entry["kind"] for entry in run.report["coverage"] if entry["tried"]}
    assert checked >= {"nodes", "pods", "kubelets"}
    assert {path["status"] for path in run.report["paths"] if path["host"]} == {"ok"}


def check_repair_and_move(dual):
    faults.kube_proxy_on_loopback(dual)
    assert dual.nodes_without_new_service(nodes=["w1"]) == ["w1"]
    run = job(dual, "repair")
    assert run.rc == 0, run.output
    assert f"server: https://{dual.endpoint}" in shared(dual, KUBE_PROXY)

    named = f"{dual.lb_host}:{dual.open_port()}"
    run = job(dual, "migrate", {"apiwire_endpoint": named})
    assert run.rc == 0, run.output
    dual.close_port(dual.lb_port)
    assert server_of(dual, "w1") == f"https://{named}"
    dual.check_service()
    check_clean(dual)


def test_verify_repair_and_migrate(dual):
    check_healthy(dual)
    check_one_backend(dual)
    check_pod_network_mtu(dual)
    check_repair_and_move(dual)
