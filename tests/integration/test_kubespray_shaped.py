"""kubespray's default topology without kubespray: a proxy pod on the worker, and etcd as a service."""

import pytest
from kubespray_checks import check_left_alone, check_repair_restores_the_local_proxy, on_loopback, worker_servers
from lab.full.shaped import ShapedLab

pytestmark = pytest.mark.lab_shape("shaped")


@pytest.fixture
def shaped(full_lab):
    return full_lab(cp=2, workers=1, spare=0, kind=ShapedLab)


def test_a_healthy_cluster_is_clean_and_left_alone(shaped):
    assert worker_servers(shaped) == on_loopback(shaped)
    check_left_alone(shaped)


def test_a_repair_points_the_worker_back_at_its_own_proxy(shaped):
    check_repair_restores_the_local_proxy(shaped)
