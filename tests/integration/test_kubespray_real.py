"""Clusters that kubespray's own cluster.yml builds from its sample inventory, which has no variable of ours."""

import os
import re

import pytest
from kubespray_checks import (
    check_clean,
    check_left_alone,
    check_repair_restores_the_local_proxy,
    on_loopback,
    worker_servers,
)
from lab.full.cluster import BUILT
from lab.full.spray import KubesprayLab

pytestmark = [
    pytest.mark.long,
    pytest.mark.lab_shape("kubespray"),
    pytest.mark.skipif(
        not os.environ.get("APIWIRE_LAB_KUBESPRAY"), reason="set APIWIRE_LAB_KUBESPRAY to a checkout of kubespray"
    ),
]


@pytest.fixture
def sprayed(full_lab):
    return lambda state=BUILT: full_lab(cp=2, workers=1, spare=0, kind=KubesprayLab, state=state)


def private_keys(lab):
    """Kubelets rotate theirs, and any cluster.yml replaces etcd's but the CA's (force_etcd_cert_refresh)."""
    patterns = ("etc/kubernetes/ssl/*.key", "etc/ssl/etcd/ssl/ca-key.pem")
    files = [file for node in lab.control_plane for pattern in patterns for file in lab.path(node).glob(pattern)]
    return {file: file.read_bytes() for file in files if not file.is_symlink()}


@pytest.mark.parametrize(("state", "proxy"), [(BUILT, "nginx"), ("haproxy", "haproxy")], ids=["nginx", "haproxy"])
def test_a_cluster_with_a_local_proxy_is_clean_and_left_alone(sprayed, state, proxy):
    lab = sprayed(state)
    assert worker_servers(lab) == on_loopback(lab)
    assert [name for name in ("nginx", "haproxy") if lab.pids("w1", name)] == [proxy]
    assert lab.path("w1", "/etc/nginx/nginx.conf").exists(), "a switch leaves the old proxy's file behind"
    check_left_alone(lab)


def test_a_cluster_behind_a_load_balancer_is_clean_and_left_alone(sprayed):
    lab = sprayed("external")
    assert worker_servers(lab) == (f"https://{lab.endpoint}",) * 2
    check_left_alone(lab)


def test_a_repair_restores_what_kubespray_wrote(sprayed):
    check_repair_restores_the_local_proxy(sprayed())


def test_a_move_outlasts_the_next_run_of_kubespray(sprayed):
    lab = sprayed()
    keys = private_keys(lab)
    assert lab.path("cp2", "/etc/kubernetes/ssl/apiserver.key") in keys
    lab.open_port(lab.lb_port)
    run = lab.playbook("migrate", {"apiwire_endpoint": lab.endpoint})
    assert run.rc == 0, run.output

    lines = run.report["inventory_lines"]
    assert all(line in run.output for line in lines), run.output
    group = re.match(r"# group_vars/(\w+)", lines[0])
    assert group, lines
    lab.add_variables(group[1], "moved", "\n".join(lines) + "\n")
    lab.cluster_yml()

    now = private_keys(lab)
    assert [file for file in keys if now.get(file) != keys[file]] == []
    assert worker_servers(lab) == (f"https://{lab.endpoint}",) * 2
    lab.wait_until_healthy()
    check_clean(lab)
    lab.check_service()
