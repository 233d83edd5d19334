"""What the plan gives a load balancer's and kubeadm's templates."""

from pathlib import Path

import pytest
from ansible_collections.apiwire.k8s.plugins.module_utils._errors import InputError
from ansible_collections.apiwire.k8s.plugins.plugin_utils._plan.plan import api_servers, cert_sans, endpoint_plan

GROUPS = {"kube_control_plane": ["cp2", "cp1"], "kube_node": ["w1"]}
HOSTS = {name: {"ip": f"192.0.2.{n}", "ansible_hostname": name} for name, n in (("cp1", 11), ("cp2", 12), ("w1", 21))}
ENDPOINT = {"apiwire_endpoint": "lb.example.test:8443"}


def plan_of(variables, installer="kubeadm", groups=GROUPS, **cp1):
    return endpoint_plan({**HOSTS, "cp1": HOSTS["cp1"] | cp1}, groups, installer=installer, overrides=variables)


@pytest.mark.parametrize(
    ("installer", "variables", "address", "port"),
    [
        ("kubeadm", {}, "192.0.2.11", 6443),
        ("kubeadm", {"apiwire_node_address": "2001:DB8::11", "apiwire_api_port": 7443}, "2001:db8::11", 7443),
        ("kubespray", {}, "192.0.2.11", 6443),
        ("kubespray", {"access_ip": "198.51.100.11"}, "198.51.100.11", 6443),
    ],
)
def test_backends_are_the_control_plane_in_order(installer, variables, address, port):
    assert api_servers(plan_of(ENDPOINT, installer, **variables)) == [
        {"host": "cp2", "address": "192.0.2.12", "port": 6443},
        {"host": "cp1", "address": address, "port": port},
    ]


@pytest.mark.parametrize("groups", [GROUPS, {"kube_control_plane": ["cp1"]}], ids=["several", "one"])
def test_kubeadms_cert_sans_hold_no_node(groups):
    names = {"apiwire_external_endpoints": "k8s.example.test:443", "apiwire_extra_sans": "old.example.test"}
    plan = plan_of(ENDPOINT | names, groups=groups)
    assert cert_sans(plan) == ["lb.example.test", "old.example.test", "k8s.example.test"]
    assert {*cert_sans(plan), "cp1", "192.0.2.11"} < set(cert_sans(plan, "cp1"))


@pytest.mark.parametrize("groups", [GROUPS, {}], ids=["nodes", "no nodes"])
def test_kops_has_cert_sans_and_no_backends(groups):
    manifest = (Path(__file__).parent / "data/kops.yaml").read_text()
    plan = plan_of({"apiwire_kops_manifest": manifest}, "kops", groups)
    assert plan["control_plane_endpoint"].removesuffix(":443") in cert_sans(plan)
    with pytest.raises(InputError, match="do not give the address of every API server"):
        api_servers(plan)


@pytest.mark.parametrize("read", [api_servers, cert_sans])
def test_a_plan_that_cannot_work_gives_neither(read):
    with pytest.raises(InputError, match="The address of cp1 is not known"):
        read(plan_of(ENDPOINT, ip=""))
